#include "judging/survey.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "judging/structure.h"
#include "kernels/compare.h"
#include "recording/thresholds.h"

namespace gradparity {
namespace {

int batches_to_run(const Observation& seen, const Options& options) {
  if (options.batches > 0) return seen.facts.batches;
  int64_t bytes = 1;
  for (const StepRecord& step : seen.steps) {
    for (const Snapshot& tensor : step.tensors)
      bytes += tensor.present ? packed_size(tensor.view()) : 0;
  }
  const int64_t affordable =
      std::max<int64_t>(thresholds::kGradientBytes / bytes, thresholds::kFewestSteps);
  return static_cast<int>(std::min<int64_t>(seen.facts.batches, affordable));
}

bool has_adapters(const Observation& seen) {
  const auto is_adapter = [](const Snapshot& tensor) {
    std::string name = tensor.name;
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    return tensor.role == Role::gradient &&
           (name.find("lora") != std::string::npos || name.find("adapter") != std::string::npos);
  };
  return seen.facts.has_peft || (seen.facts.has_frozen_parameters && !seen.steps.empty() &&
                                 std::ranges::any_of(seen.steps.front().tensors, is_adapter));
}

/// Whether any module of a repeated block runs in one of the subject's own checkpoints.
bool checkpoints_a_block(const Observation& arrived, const Layout& layout) {
  bool found = recomputations_by_hooks(arrived) > 0;
  each_checkpoint(arrived, layout.disabling, [&](const StepRecord& step, const Region& region) {
    const int callee = block_of(step, region);
    // The composable checkpoint begins inside the call of the module that it covers.
    if (callee == region.module && region.kind == RegionKind::function) return;
    found = found || std::ranges::any_of(layout.blocks, [&](const std::string& block) {
              return within(arrived.path(callee), block) ||
                     (callee != region.module && within(block, arrived.path(callee)));
            });
  });
  return found;
}

}  // namespace

int batches_to_draw(const Options& options, bool indexed) {
  if (options.batches > 0) return options.batches;
  return indexed ? thresholds::kMostIndexedBatches : thresholds::kMostGivenBatches;
}

Survey survey_subject(Runner& runner, const Options& options) {
  TrialCache trials(runner);
  Trial trial{.survey = true, .steps = 1, .move_weights = false};
  const SubjectFacts facts = trials.run(trial).main().facts;
  Survey survey{.batches = batches_to_run(trials.run(trial).main(), options)};
  if (survey.batches < facts.batches || facts.more_batches) {
    survey.notes.push_back(
        fmt::format("only the first {} of the subject's batches were run; --batches N runs more",
                    survey.batches));
  }
  // A model may checkpoint only for some batches, such as the long ones.
  if (!trials.run(trial).failure) trial.steps = std::max(survey.batches, 1);
  const Run& arrived = trials.run(trial);
  if (arrived.failure && arrived.failure->kind != FailureKind::raised) {
    survey.plain = arrived;
    return survey;
  }

  const auto [disabling, has_regions, switch_was_on] = find_control(trials, trial);
  trial.layout.disabling = disabling;
  survey.plain = trials.run(trial);
  Configuration& configuration = survey.configuration;
  configuration.checkpointing_on = has_regions || switch_was_on || arrived.main().has_memory_budget;
  configuration.makes_process_group = facts.makes_process_group;
  configuration.has_adapters = has_adapters(survey.plain.main());
  survey.layout.disabling = disabling;
  if (survey.plain.failure) {
    configuration.needs_enabling = !configuration.checkpointing_on;
    return survey;
  }

  Layout& layout = survey.layout = plan_layout(survey.plain.main());
  layout.disabling = disabling;
  layout.ranks_share_batches = facts.ranks_share_batches;
  if (!configuration.checkpointing_on) return survey;
  // If only a loss or an activation function is checkpointed, the enable method is still tested.
  const bool switch_is_unused =
      facts.has_switch && !switch_was_on && !checkpoints_a_block(arrived.main(), layout);
  layout.needs_enabling = configuration.needs_enabling = facts.switch_is_wanted || switch_is_unused;
  layout.disabling.switch_stays_on = facts.switch_cannot_be_turned_off && !switch_is_unused;
  layout.wrapped.clear();
  std::set<Site> sites;
  for (const StepRecord& step : arrived.main().steps) {
    for (const Region& region : step.regions) sites.insert(region.site);
  }
  layout.own_regions.assign(sites.begin(), sites.end());
  return survey;
}

}  // namespace gradparity
