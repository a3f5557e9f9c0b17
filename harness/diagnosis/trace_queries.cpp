#include "diagnosis/trace_queries.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "judging/structure.h"
#include "judging/verdict.h"

namespace gradparity {
namespace {

constexpr int kMostRegionsTried = 24;

}  // namespace

const Op* producer(const StepRecord& step, uint64_t tensor) {
  for (const Op& op : step.ops) {
    if (!op.backward && std::ranges::count(op.outputs, tensor, &Value::id) > 0) return &op;
  }
  return nullptr;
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
