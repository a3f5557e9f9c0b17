#include "judging/compiled_graphs.h"

#include <fmt/core.h>

#include <algorithm>

#include "judging/effect.h"

namespace gradparity {
namespace {

bool has_graphs(const Observation& run) {
  return std::ranges::any_of(run.steps,
                             [](const StepRecord& step) { return !step.graphs.empty(); });
}

bool first_losses_differ(TrialCache& trials, const Comparison& comparison) {
  return std::ranges::any_of(comparison.compare(trials), [](const Delta& delta) {
    return delta.key.role == Role::loss && delta.key.step == 0 && delta.relation != Relation::equal;
  });
}

Effect freed_by_graphs(const PassMemory& ours, const PassMemory& plain) {
  using enum Effect::Outcome;
  if (ours.held < 0 || plain.held < 0) return {unmeasured, kMemoryNotCounted};
  // A graph keeps a generator's state for each random operator that it recomputes.
  if (ours.held - ours.random_states < plain.held - plain.random_states) return {confirmed};
  return {unmeasured,
          fmt::format("the compiled graphs hold {}, against {} without checkpointing, so nothing "
                      "shows that the compiler recomputes what was asked for",
                      describe_bytes(ours.held), describe_bytes(plain.held))};
}

}  // namespace

bool is_compiled(TrialCache& trials, const Comparison& comparison) {
  return trials.run(comparison.baseline).main().is_compiled ||
         trials.run(comparison.candidate).main().is_compiled;
}

std::optional<PassIndex> pass_with_recomputing_graph(const Observation& run) {
  std::optional<PassIndex> last;
  for (size_t step = 0; step < run.steps.size(); ++step) {
    for (const GraphRun& graph : run.steps[step].graphs) {
      if (graph.recomputes()) last = {step, static_cast<size_t>(graph.pass)};
    }
  }
  return last;
}

int regions_in_graphs(const StepRecord& step) {
  int count = 0;
  for (const GraphRun& graph : step.graphs) {
    if (graph.span < 0 || !step.spans[graph.span].is_recompute) count += graph.regions;
  }
  return count;
}

std::optional<Effect> effect_in_graphs(const Trial& trial, const Observation& run,
                                       const Observation& control) {
  using enum Effect::Outcome;
  if (!trial.may_compile()) return {};
  if (run.calls_compiled_code && !run.is_compiled) {
    return {{unmeasured,
             "the subject ran eagerly, since checking compiled code needs torch 2.6 or later"}};
  }
  if (trial.mode.compile != Compile::off && !has_graphs(run) && !has_graphs(control))
    return {{unsupported, "torch.compile made no graph of the code that it was given"}};
  const std::optional<PassIndex> pass = pass_with_recomputing_graph(run);
  if (!pass) return {};
  const int regions = regions_in_graphs(run.steps[pass->step]);
  if (regions > 0 && traits(trial.mode.checkpoint).replaces_torch) {
    return {{unsupported,
             fmt::format("{} cannot take the place of a checkpoint inside a compiled graph",
                         name(trial.mode.checkpoint))}};
  }
  const auto has_pass = [&](const Observation& side) {
    return pass->step < side.steps.size() && pass->pass < side.steps[pass->step].passes.size();
  };
  if (!has_pass(run) || !has_pass(control))
    return {{unmeasured, "no graph with a region was followed by a backward in the same step"}};
  Effect effect = freed_by_graphs(pass->in(run), pass->in(control));
  effect.notes = {regions > 0
                      ? "regions lie inside compiled graphs, where use_reentrant has no effect"
                      : "a memory budget has the compiler recompute"};
  return effect;
}

bool only_control_has_graphs(TrialCache& trials, const Trial& trial) {
  const Run& run = trials.run(trial);
  return !run.failure && !has_graphs(run.main()) &&
         has_graphs(trials.run(control_of(trial)).main());
}

const Run& run_with_visible_regions(TrialCache& trials, const Trial& trial) {
  const Run& run = trials.run(trial);
  if (!has_graphs(run.main())) return run;
  return trials.run(with(in_eager_mode(trial), Intervention::bypass));
}

std::optional<Trial> with_equal_random_numbers(TrialCache& trials, const Trial& trial) {
  const Comparison native = against_control(trial);
  if (!is_compiled(trials, native) || !first_losses_differ(trials, native)) return {};
  Trial other = with(trial, Intervention::eager_random);
  // Each change of side has Dynamo trace again, and the samples of noise that follow are controls.
  trials.run(other);
  const Comparison controls{native.baseline, control_of(other)};
  if (!controls.runs(trials) || !first_losses_differ(trials, controls)) return {};
  return other;
}

}  // namespace gradparity
