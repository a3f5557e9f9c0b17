#include "judging/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

namespace gradparity {
namespace {

// How many operators alignment looks ahead to find a match after a gap.
constexpr size_t kLookahead = 256;

bool correspond(const Op* a, const Op* b) { return a->module == b->module && a->name == b->name; }

/// The fewest operators to skip on each side until they correspond again.
std::optional<std::pair<size_t, size_t>> rejoin(const Ops& first, size_t i, const Ops& second,
                                                size_t j) {
  // An operator from the same line is the better match, since a module may use a name many times.
  for (const bool same_line : {true, false}) {
    for (size_t skipped = 0; skipped < (same_line ? kLookahead / 8 : kLookahead); ++skipped) {
      for (size_t left = 0; left <= skipped; ++left) {
        const size_t right = skipped - left;
        if (i + left >= first.size() || j + right >= second.size()) continue;
        const Op* a = first[i + left];
        const Op* b = second[j + right];
        if (correspond(a, b) && (!same_line || a->site == b->site)) return {{left, right}};
      }
    }
  }
  return {};
}

std::optional<Divergence::How> differ(const Op& a, const Op& b, Sought sought) {
  // An operator that was stopped early has no results.
  for (size_t i = 0; i < std::min(a.outputs.size(), b.outputs.size()); ++i) {
    const Value& ours = a.outputs[i];
    const Value& theirs = b.outputs[i];
    if (ours.type != theirs.type && ours.floating() && theirs.floating()) {
      return Divergence::How::type;
    }
    if (sought == Sought::types || (sought == Sought::graph && !theirs.requires_grad)) continue;
    if (ours.fingerprint != theirs.fingerprint) return Divergence::How::value;
  }
  return {};
}

std::optional<Divergence> first_divergence(const Ops& first, const Ops& second, Sought sought) {
  // Operators that only one side has matter if values differ right after them, or if the sides
  // never meet again. Otherwise they are bookkeeping, or a table that is computed once.
  Aligned gap;
  for (const Aligned& pair : align(first, second)) {
    if (pair.first == nullptr || pair.second == nullptr) {
      if (gap.first == nullptr) gap.first = pair.first;
      if (gap.second == nullptr) gap.second = pair.second;
      continue;
    }
    if (const auto how = differ(*pair.first, *pair.second, sought)) {
      const bool after_gap = sought == Sought::results || sought == Sought::graph
                                 ? gap.first != nullptr && gap.second != nullptr
                                 : gap.first != nullptr || gap.second != nullptr;
      if (after_gap && how == Divergence::How::value) return {{Divergence::How::operators, gap}};
      return {{*how, pair}};
    }
    gap = {};
  }
  if (sought == Sought::values && gap.first != nullptr && gap.second != nullptr) {
    return {{Divergence::How::operators, gap}};
  }
  return {};
}

bool is_in_recomputation(const StepRecord& step, int span) {
  while (span >= 0 && !step.spans[span].is_recompute) span = step.spans[span].parent;
  return span >= 0;
}

std::string describe_op(const Op& op, const Observation& run) {
  return fmt::format("`{}` in {}", op.name, describe_module(run, op.module));
}

}  // namespace

bool inside(const StepRecord& step, int span, int outer) {
  while (span >= 0 && span != outer && !step.spans[span].is_recompute)
    span = step.spans[span].parent;
  return span == outer;
}

Ops ops_of(const StepRecord& step, int span) {
  Ops ops;
  if (span < 0) return ops;
  for (int i = step.spans[span].first_op; i < step.spans[span].end_op; ++i) {
    if (inside(step, step.ops[i].span, span)) ops.push_back(&step.ops[i]);
  }
  return ops;
}

Ops forward_ops(const StepRecord& step) {
  Ops ops;
  for (const Op& op : step.ops) {
    if (!op.backward) ops.push_back(&op);
  }
  return ops;
}

std::vector<Aligned> align(const Ops& first, const Ops& second) {
  std::vector<Aligned> pairs;
  size_t i = 0;
  size_t j = 0;
  while (i < first.size() || j < second.size()) {
    const auto skip = rejoin(first, i, second, j);
    const auto [left, right] = skip.value_or(std::pair{first.size() - i, second.size() - j});
    for (size_t n = 0; n < left; ++n) pairs.push_back({first[i++], nullptr});
    for (size_t n = 0; n < right; ++n) pairs.push_back({nullptr, second[j++]});
    if (skip) pairs.push_back({first[i++], second[j++]});
  }
  return pairs;
}

bool same_operands(const Op& first, const Op& second) {
  return first.arguments == second.arguments &&
         std::ranges::equal(first.inputs, second.inputs, {}, &Value::fingerprint,
                            &Value::fingerprint);
}

std::optional<Divergence> recomputation_divergence(const Observation& run, Sought sought) {
  for (int index = 0; index < std::ssize(run.steps); ++index) {
    const StepRecord& step = run.steps[index];
    std::optional<Divergence> earliest;
    for (int span = 0; span < std::ssize(step.spans); ++span) {
      const int region = step.spans[span].region;
      if (!step.spans[span].is_recompute || !step.regions[region].recomputed) continue;
      if (earliest && earliest->region <= region) continue;
      auto found =
          first_divergence(ops_of(step, step.regions[region].span), ops_of(step, span), sought);
      if (!found) continue;
      found->step = index;
      found->region = region;
      earliest = found;
    }
    if (earliest) return earliest;
  }
  return {};
}

std::optional<Divergence> hook_recomputation_divergence(const Observation& run, Sought sought) {
  for (int index = 0; index < std::ssize(run.steps); ++index) {
    std::map<std::tuple<int, std::string, Site>, Ops> forward;
    for (const Op& op : run.steps[index].ops) {
      Ops& twins = forward[{op.module, op.name, op.site}];
      if (!op.backward) twins.push_back(&op);
      if (!op.backward || op.module < 0 || twins.empty() ||
          is_in_recomputation(run.steps[index], op.span))
        continue;
      const auto differs = [&](const Op* twin) { return differ(*twin, op, sought); };
      if (std::ranges::all_of(twins, [&](const Op* twin) { return differs(twin).has_value(); })) {
        const auto alike =
            std::ranges::find_if(twins, [&](const Op* twin) { return same_operands(*twin, op); });
        const Op* twin = alike == twins.end() ? twins.back() : *alike;
        return {{*differs(twin), {twin, &op}, index, -1, true}};
      }
    }
  }
  return {};
}

std::optional<Divergence> forward_divergence(const Observation& control,
                                             const Observation& checkpointed, Sought sought) {
  const auto steps = std::min(std::ssize(control.steps), std::ssize(checkpointed.steps));
  for (int step = 0; step < steps; ++step) {
    auto found = first_divergence(forward_ops(control.steps[step]),
                                  forward_ops(checkpointed.steps[step]), sought);
    if (found) {
      found->step = step;
      return found;
    }
  }
  return {};
}

const Region* own_function(const Observation& run, const Observation& control) {
  std::set<std::string> anyway;
  for (const StepRecord& step : control.steps) {
    for (const Region& region : step.regions) {
      if (!region.bypassed) anyway.insert(region.function);
    }
  }
  for (const StepRecord& step : run.steps) {
    for (const Region& region : step.regions) {
      if (region.kind == RegionKind::function && !region.bypassed &&
          !anyway.contains(region.function))
        return &region;
    }
  }
  return nullptr;
}

std::string sentence(std::string words) {
  words[0] = static_cast<char>(std::toupper(words[0]));
  return words + '.';
}

std::string describe_module(const Observation& run, int module) {
  const std::string path = run.path(module);
  return path.empty() ? "the root module" : path;
}

std::string describe(const Divergence& divergence, const Observation& run) {
  const bool is_recompute = divergence.region >= 0 || divergence.by_hooks;
  const char* before = is_recompute ? "the forward" : "the control";
  const char* after = is_recompute ? "the recomputation" : "the checkpointed forward";
  const Op* first = divergence.ops.first;
  const Op* second = divergence.ops.second;
  const std::string when =
      divergence.step > 0 ? fmt::format("in step {}, ", divergence.step + 1) : "";
  if (first == nullptr) {
    return fmt::format("{}{} runs {}, which {} does not", when, after, describe_op(*second, run),
                       before);
  }
  if (second == nullptr) {
    return fmt::format("{}{} leaves out {}", when, after, describe_op(*first, run));
  }
  if (divergence.how == Divergence::How::operators) {
    return fmt::format("{}{} runs {} where {} ran {}", when, after, describe_op(*second, run),
                       before, describe_op(*first, run));
  }
  if (divergence.how == Divergence::How::type) {
    const auto [ours, theirs] =
        std::ranges::mismatch(first->outputs, second->outputs, {}, &Value::type, &Value::type);
    return fmt::format("{}{} gives {} in {} and {} in {}", when, describe_op(*second, run),
                       theirs->type, after, ours->type, before);
  }
  std::string text = fmt::format("{}{} is the first operator whose result in {} differs from {}'s",
                                 when, describe_op(*second, run), after, before);
  if (first->arguments != second->arguments) {
    text += fmt::format(": it gets ({}) in place of ({})", second->arguments, first->arguments);
  }
  return text;
}

}  // namespace gradparity
