#include "diagnosis/trace_queries.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "judging/structure.h"
#include "judging/verdict.h"

namespace gradparity {
namespace {

constexpr int kMostRegionsTried = 24;

bool is_by_hand(const StepRecord& step, const Call& call) {
  if (!call.backward) return false;
  if (call.span < 0) return true;
  const Region& region = step.regions[step.spans[call.span].region];
  return region.kind == RegionKind::function && !region.handed_code && !region.in_backward;
}

}  // namespace

const Op* producer(const StepRecord& step, uint64_t tensor) {
  for (const Op& op : step.ops) {
    if (!op.backward && std::ranges::contains(op.outputs, tensor, &Value::id)) return &op;
  }
  return nullptr;
}

bool edits(const Op& op, uint64_t storage) {
  for (int index = 0; index < std::ssize(op.inputs) && storage != 0; ++index) {
    if (op.inputs[index].storage != storage) continue;
    const bool in_place = index == 0 && op.name.ends_with('_') && op.name != "detach_";
    if (in_place || std::ranges::contains(op.edited, index)) return true;
  }
  return false;
}

const FeatureUse* first_use(const Observation& trace, Feature feature) {
  std::vector<const StepRecord*> records{&trace.setup};
  for (const StepRecord& step : trace.steps) records.push_back(&step);
  for (const StepRecord* record : records) {
    const auto use = std::ranges::find(record->features, feature, &FeatureUse::feature);
    if (use != record->features.end()) return &*use;
  }
  return nullptr;
}

std::vector<int> modules_recomputed_by_hand(const Observation& run) {
  std::set<int> in_forward;
  std::set<int> again;
  for (const StepRecord& step : run.steps) {
    for (const Call& call : step.calls) {
      if (!call.backward) in_forward.insert(call.module);
      if (is_by_hand(step, call) && in_forward.contains(call.module)) again.insert(call.module);
    }
  }
  // A module's index follows that of its parent, and precedes that of the parent's next sibling.
  std::vector<int> outermost;
  for (const int module : again) {
    if (outermost.empty() || !within(run.path(module), run.path(outermost.back())))
      outermost.push_back(module);
  }
  return outermost;
}

const Call* first_recomputation_by_hand(const Observation& run) {
  for (const StepRecord& step : run.steps) {
    for (const Call& call : step.calls) {
      if (is_by_hand(step, call)) return &call;
    }
  }
  return nullptr;
}

bool is_installed(const Site& site) {
  return site.file.find("/site-packages/") != std::string::npos ||
         site.file.find("/dist-packages/") != std::string::npos;
}

const Call* users_call(const StepRecord& step, const Observation& trace, const Op& op) {
  if (!is_installed(op.site)) return nullptr;
  const auto found = std::find_if(step.calls.rbegin(), step.calls.rend(), [&](const Call& call) {
    return call.first_op <= &op - step.ops.data() && !call.site.file.empty() &&
           !is_installed(call.site) && within(trace.path(op.module), trace.path(call.module));
  });
  return found == step.calls.rend() ? nullptr : &*found;
}

std::optional<Divergence> any_recomputation_divergence(const Observation& trace) {
  const auto in_a_region = recomputation_divergence(trace, Sought::values);
  return in_a_region ? in_a_region : hook_recomputation_divergence(trace);
}

std::string describe_op(const Op& op) {
  return fmt::format("`{}` at {}", op.name, describe_site(op.site));
}

std::string describe_region(const Observation& run, const StepRecord& step, const Region& region) {
  int block = block_of(step, region);
  const auto beside = [&](const Call& call) {
    return call.span == region.span && !within(run.path(call.module), run.path(block));
  };
  if (std::ranges::any_of(step.calls, beside)) block = region.module;
  return fmt::format("the region {} {}", block == region.module ? "in" : "around",
                     describe_module(run, block));
}

std::string describe_site(const Site& site) {
  if (site.file.empty()) return "an unknown line";
  return fmt::format("{}:{}", std::filesystem::path(site.file).filename().string(), site.line);
}

bool runs_reentrant(const Observation& run) {
  return std::ranges::any_of(run.steps, [](const StepRecord& step) {
    return std::ranges::any_of(step.regions, [](const Region& region) {
      return region.is_checkpoint() && region.reentrant();
    });
  });
}

std::vector<Write> switch_writes(DiagnosisContext& context) {
  std::vector<std::string> names;
  for (const Change& change : context.trace().setup.changes) names.push_back(change.state.name);
  if (names.empty()) return {};
  std::vector<Write> writes = context.writes(names).setup.writes;
  std::erase_if(writes, [](const Write& write) { return write.site.file.empty(); });
  return writes;
}

std::optional<Site> line_that_sets(DiagnosisContext& context, const std::string& option,
                                   const std::string& value) {
  std::optional<Site> line;
  for (const Write& write : switch_writes(context)) {
    const bool is_option = write.state.ends_with(option);
    if (!is_option && write.value.find('\'' + option + '\'') == std::string::npos) continue;
    const bool sets =
        is_option ? write.value == value
                  : write.value.find(fmt::format("'{}': {}", option, value)) != std::string::npos;
    if (!sets) {
      line.reset();
    } else if (!line) {
      line = write.site;
    }
  }
  return line;
}

int faulty_region(DiagnosisContext& context) {
  if (context.run().steps.empty()) return -1;
  // Custom Functions cannot be bypassed, so the host does not count them.
  std::vector<int> counted;
  const std::vector<Region>& regions = context.run().steps.front().regions;
  for (int index = 0; index < std::ssize(regions); ++index) {
    if (regions[index].kind != RegionKind::function && !regions[index].in_backward) {
      counted.push_back(index);
    }
  }
  Trial alone = context.trial;
  const auto last = static_cast<int>(counted.size()) - 1;
  for (int number = last; number >= std::max(last - kMostRegionsTried, 0); --number) {
    alone.only_region = number;
    const CaseResult result = judge(context.trials, against_control(alone));
    for (const Kind kind : context.value_kinds()) {
      if (has_kind(result, kind)) return counted[number];
    }
  }
  return -1;
}

}  // namespace gradparity
