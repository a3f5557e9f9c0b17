#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnosis/detectors.h"
#include "diagnosis/fact.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/deltas.h"
#include "judging/verdict.h"
#include "reports/text.h"

namespace gradparity::detectors {
namespace {

/// A tensor with a graph that crosses a region's edge, and is no direct input or result of it.
struct Crossing {
  const Region* region = nullptr;
  uint64_t tensor = 0;
  const Op* made = nullptr;
  const Op* used = nullptr;  ///< Null if the region only returns it.
  bool inward = false;
};

bool among(const std::vector<Value>& values, uint64_t tensor) {
  return std::ranges::contains(values, tensor, &Value::id);
}

/// The regions that hold either span, in order.
std::set<int> regions_around(const StepRecord& step, int first, int second) {
  std::set<int> regions;
  for (int span : {first, second}) {
    for (; span >= 0; span = step.spans[span].parent) regions.insert(step.spans[span].region);
  }
  return regions;
}

std::vector<Crossing> crossings(const StepRecord& step) {
  std::vector<Crossing> found;
  std::map<uint64_t, const Op*> producers;
  const auto holds = [&](const Region& region, const Op* op) {
    return op->span >= 0 && inside(step, op->span, region.span);
  };
  for (const Op* op : forward_ops(step)) {
    for (const Value& input : op->inputs) {
      if (!input.requires_grad || input.parameter || !producers.contains(input.id)) continue;
      const Op* made = producers[input.id];
      if (made->span == op->span) continue;
      for (const int index : regions_around(step, made->span, op->span)) {
        const Region& region = step.regions[index];
        if (!region.is_checkpoint() || holds(region, made) == holds(region, op)) continue;
        const bool inward = holds(region, op);
        if (!among(inward ? region.inputs : region.outputs, input.id)) {
          found.push_back({&region, input.id, made, op, inward});
        }
      }
    }
    for (const Value& output : op->outputs) producers.try_emplace(output.id, op);
  }
  return found;
}

/// A tensor that a region returns, though it neither made it nor took it as a direct input.
std::vector<Crossing> passed_through(const StepRecord& step) {
  std::vector<Crossing> found;
  for (const Region& region : step.regions) {
    for (const Value& output : region.outputs) {
      const Op* made = producer(step, output.id);
      if (region.is_checkpoint() && output.floating() && made != nullptr &&
          !among(region.inputs, output.id) &&
          (made->span < 0 || !inside(step, made->span, region.span))) {
        found.push_back({&region, output.id, made, nullptr, true});
      }
    }
  }
  return found;
}

/// How the tensor crosses, such as " by keyword, as `memory`". Empty if that was not recorded.
std::string describe_route(const StepRecord& step, const Crossing& crossing) {
  for (const RetainedTensor& retained : step.retained) {
    if (crossing.inward && retained.state.name.starts_with("result[")) continue;
    if (retained.tensor == crossing.tensor && &step.regions[retained.region] == crossing.region) {
      return fmt::format(" by {}, as `{}`", name(retained.state.kind), retained.state.name);
    }
  }
  return "";
}

/// The tensors on which the last result of the forward, the loss, depends.
std::set<uint64_t> behind_the_loss(const StepRecord& step) {
  std::set<uint64_t> live;
  const Ops ops = forward_ops(step);
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    const auto is_live = [&](const Value& value) {
      return value.requires_grad && live.contains(value.id);
    };
    if (op != ops.rbegin() && std::ranges::none_of((*op)->outputs, is_live)) continue;
    for (const Value& input : (*op)->inputs) live.insert(input.id);
  }
  return live;
}

/// Whether it is a reentrant region none of whose inputs requires a gradient.
bool lacks_gradient(const StepRecord& step, const Region& region) {
  // A custom checkpoint whose inputs need no gradient has no backward, but still calls modules.
  return region.reentrant() && !region.bypassed && region.grad_enabled &&
         !region.any_input_requires_grad &&
         (region.is_checkpoint() || block_of(step, region) != region.module);
}

const Region* region_without_gradient(const StepRecord& step) {
  const auto found = std::ranges::find_if(
      step.regions, [&](const Region& region) { return lacks_gradient(step, region); });
  return found == step.regions.end() ? nullptr : &*found;
}

/// The modules whose outputs must require a gradient, for those of such regions to do so.
std::vector<std::string> modules_before_regions(const Observation& trace, const StepRecord& step) {
  std::map<uint64_t, const Op*> producers;
  std::set<uint64_t> after_a_region;
  for (const Op* op : forward_ops(step)) {
    const auto is_after = [&](const Value& input) { return after_a_region.contains(input.id); };
    const bool follows =
        checkpoint_around(step, op->span) >= 0 || std::ranges::any_of(op->inputs, is_after);
    for (const Value& output : op->outputs) {
      producers.try_emplace(output.id, op);
      if (follows && output.floating()) after_a_region.insert(output.id);
    }
  }
  std::vector<std::string> modules;
  for (const Region& region : step.regions) {
    const auto input = std::ranges::find_if(region.inputs, &Value::floating);
    if (input == region.inputs.end() || after_a_region.contains(input->id) ||
        !lacks_gradient(step, region))
      continue;
    // Go back to a module with no children, since the output of any other may be a tuple.
    for (const Value* value = &*input; value != nullptr && producers.contains(value->id);) {
      const Op& made = *producers.at(value->id);
      const std::string path = trace.path(made.module);
      const bool is_leaf = made.module + 1 == std::ssize(trace.modules) ||
                           !within(trace.path(made.module + 1), path);
      if (is_leaf && made.module >= 0) {
        add_new(modules, {path});
        break;
      }
      const auto earlier = std::ranges::find_if(made.inputs, [&](const Value& each) {
        return each.floating() && producers.contains(each.id) && producers.at(each.id) < &made;
      });
      value = earlier == made.inputs.end() ? nullptr : &*earlier;
    }
  }
  return modules;
}

/// Backward enters a region for the sake of an input on which its results do not depend.
Found nothing_to_differentiate(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  if (!trace.failure || !trace.failure->backward || trace.steps.back().spans.empty()) return {};
  const StepRecord& step = trace.steps.back();
  const Region& region = step.regions[step.spans.back().region];
  const auto has_graph = [](const Op* op) {
    return std::ranges::any_of(op->outputs, &Value::requires_grad);
  };
  if (!step.spans.back().is_recompute || !region.reentrant() ||
      std::ranges::any_of(ops_of(step, static_cast<int>(step.spans.size()) - 1), has_graph)) {
    return {};
  }
  Attempt fix = context.attempt(with(context.trial, Intervention::inputs_require_grad),
                                "with inputs that require a gradient");
  if (!fix) return {};
  return Diagnosis{Cause::frozen_inputs,
                   trace.path(region.module),
                   region.site,
                   {fmt::format("No input or parameter that {} uses requires a gradient, so its "
                                "recomputation has no graph.",
                                describe_region(trace, step, region))},
                   remedies::non_reentrant(context),
                   std::move(fix)};
}

Diagnosis diagnosis_of(DiagnosisContext& context, const Observation& trace, const StepRecord& step,
                       const Crossing& crossing) {
  const std::string use = crossing.used == nullptr
                              ? "the region returns it"
                              : fmt::format("`{}` in {} uses it", crossing.used->name,
                                            describe_module(trace, crossing.used->module));
  const std::string text = fmt::format(
      "The result of `{}` in {} {} {}{}, and {}.", crossing.made->name,
      describe_module(trace, crossing.made->module), crossing.inward ? "enters" : "leaves",
      describe_region(trace, step, *crossing.region), describe_route(step, crossing), use);
  return {Cause::hidden_tensor,
          trace.path(crossing.inward ? crossing.region->module : crossing.made->module),
          crossing.inward || crossing.made->site.file.empty() ? crossing.region->site
                                                              : crossing.made->site,
          {text},
          remedies::non_reentrant(context, ", which follows every tensor")};
}

}  // namespace

std::vector<Diagnosis> results_without_graph(DiagnosisContext& context, const Trial& with_graphs) {
  const Observation& trace = context.trace(with_graphs);
  if (trace.steps.empty()) return {};
  const StepRecord& step = trace.steps.front();
  const std::set<uint64_t> live = behind_the_loss(step);
  for (const Crossing& crossing : crossings(step)) {
    const auto is_made_without_graph = [&](const Op* op) {
      return op->site == crossing.made->site && op->name == crossing.made->name &&
             !op->grad_enabled;
    };
    if (crossing.inward || !live.contains(crossing.tensor) ||
        std::ranges::none_of(forward_ops(context.trace().steps.front()), is_made_without_graph))
      continue;
    Diagnosis found = diagnosis_of(context, trace, step, crossing);
    found.fact =
        fact_at(FactKind::graph_cut,
                fmt::format("the result of `{}` in {} has a graph only without checkpointing",
                            crossing.made->name, describe_module(trace, crossing.made->module)),
                trace, *crossing.made);
    return {found};
  }
  return {};
}

Found frozen_inputs(DiagnosisContext& context) {
  if (!context.has(Kind::missing_grad) && !context.has(Kind::crash)) return {};
  const Observation& trace = context.trace();
  // A script may freeze a layer after some steps.
  const auto first = std::ranges::find_if(trace.steps, region_without_gradient);
  if (first == trace.steps.end()) return nothing_to_differentiate(context);
  const StepRecord& step = *first;
  const Region* without_gradient = region_without_gradient(step);
  const std::vector<Crossing> hidden = crossings(step);
  const auto enters_region = [&](const Crossing& crossing) {
    return crossing.inward && crossing.region == without_gradient;
  };
  if (std::ranges::any_of(hidden, enters_region)) return {};

  Diagnosis found{Cause::frozen_inputs, trace.path(without_gradient->module),
                  without_gradient->site};
  found.evidence = {fmt::format("No input of {} requires a gradient.",
                                describe_region(trace, step, *without_gradient))};
  const auto input = std::ranges::find_if(without_gradient->inputs, &Value::floating);
  if (input == without_gradient->inputs.end()) {
    found.fix = context.attempt_non_reentrant();
    found.remedies = remedies::non_reentrant(context, ", since the region has no floating input");
    return *found.fix ? Found{found} : Found{};
  }
  found.fix = context.attempt(with(context.trial, Intervention::inputs_require_grad),
                              "with inputs that require a gradient");
  if (!context.has(Kind::crash) && has_kind(found.fix->result, Kind::crash)) {
    found.fix = context.attempt_non_reentrant();
  } else {
    found.remedies = remedies::hook_outputs(
        modules_before_regions(trace, step), "output.requires_grad_().clone()",
        "Make the input of the first region require a gradient.");
  }
  if (!*found.fix) return {};
  std::ranges::copy(remedies::non_reentrant(context), std::back_inserter(found.remedies));
  if (const Op* op = producer(step, input->id); op != nullptr && !op->site.file.empty()) {
    found.module = trace.path(op->module);
    found.site = op->site;
    found.evidence.push_back(
        fmt::format("Its input comes from `{}` in {}, with nothing trainable before it.", op->name,
                    describe_module(trace, op->module)));
  }
  return found;
}

Found reentrant_grad(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  if (!trace.failure || trace.steps.empty() || !runs_reentrant(trace)) return {};
  const Site& site = trace.failure->site;
  if (!std::ranges::contains(trace.steps.back().partial_backwards, site)) return {};
  Attempt fix = context.attempt_non_reentrant();
  if (!fix) return {};
  return Diagnosis{
      Cause::reentrant_grad,
      trace.path(trace.failure->module),
      site,
      {"The subject asks for the gradients of chosen tensors, through a reentrant region."},
      remedies::non_reentrant(context),
      std::move(fix)};
}

Found hidden_tensor(DiagnosisContext& context) {
  if (!runs_reentrant(context.run()) || context.value_kinds().empty()) return {};
  Attempt fix = context.attempt_non_reentrant();
  if (!fix) return {};
  // Use the fixed trial: only when regions record a graph is it clear which tensors need one.
  const Observation& trace = context.trace(fix.trial);
  for (const StepRecord& step : trace.steps) {
    std::vector<Crossing> all = crossings(step);
    // That the other variant passes says little, so the crossing must be able to cause the finding.
    // A tensor that comes in unseen still gets its gradient, unless backward raises or never
    // enters.
    const std::set<uint64_t> live = behind_the_loss(step);
    std::erase_if(all, [&](const Crossing& crossing) {
      if (!crossing.inward) return !live.contains(crossing.tensor);
      return !context.has(Kind::crash) && crossing.region->any_input_requires_grad &&
             !context.has(Kind::missing_grad) &&
             recomputation_divergence(context.trace(), Sought::values).has_value();
    });
    if (all.empty() && context.has(Kind::crash)) all = passed_through(step);
    if (all.empty()) continue;
    // An incoming tensor's graph is traversed twice (a crash); an outgoing one loses its gradient.
    const auto fits = std::ranges::find(all, context.has(Kind::crash), &Crossing::inward);
    const Crossing& crossing = fits == all.end() ? all.front() : *fits;
    Diagnosis found = diagnosis_of(context, trace, step, crossing);
    if (crossing.inward) found.others = results_without_graph(context, fix.trial);
    found.fix = std::move(fix);
    return found;
  }
  return {};
}

Found unused_output(DiagnosisContext& context) {
  if (!context.has(Kind::wrong_grad) || !runs_reentrant(context.run())) return {};
  const auto from_zeros = [](const Delta& delta) {
    return delta.relation == Relation::appeared || delta.relation == Relation::not_finite;
  };
  TrialCache& trials = context.trials;
  if (std::ranges::none_of(deltas(trials.run(control_of(context.trial)), trials.run(context.trial)),
                           from_zeros)) {
    return {};
  }
  Attempt fix = context.attempt_non_reentrant();
  if (!fix) return {};
  const Observation& trace = context.trace(fix.trial);
  const StepRecord& step = trace.steps.at(0);
  const std::set<uint64_t> live = behind_the_loss(step);
  for (const Region& region : step.regions) {
    for (const Value& output : region.outputs) {
      const Op* made = producer(step, output.id);
      if (!region.is_checkpoint() || !output.requires_grad || live.contains(output.id) ||
          made == nullptr)
        continue;
      return Diagnosis{Cause::unused_output,
                       trace.path(made->module),
                       made->site,
                       {fmt::format("The loss does not use the result of `{}`, which {} returns.",
                                    made->name, describe_region(trace, step, region))},
                       remedies::non_reentrant(context, ", which skips unused results"),
                       std::move(fix)};
    }
  }
  return {};
}

}  // namespace gradparity::detectors
