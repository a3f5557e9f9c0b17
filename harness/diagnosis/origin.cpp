#include "diagnosis/origin.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "diagnosis/trace_queries.h"
#include "reports/text.h"

namespace gradparity {
namespace {

using Sentences = std::vector<std::string>;

constexpr size_t kMostStatesNamed = 3;
constexpr int kMostStepsBack = 4;

/// The last operator before `user` that made this very tensor, or null.
const Op* made_by(const StepRecord& step, const Op& user, const Value& value) {
  for (const Op* op = &user; op-- != step.ops.data();) {
    if (std::ranges::contains(op->outputs, value.id, &Value::id)) return op;
  }
  return nullptr;
}

/// The last operator from `from` up to `user` that edited the value in place, or null.
const Op* edited_by(const Op* from, const Op& user, const Value& value) {
  for (const Op* op = &user; op-- > from;) {
    if (edits(*op, value.storage)) return op;
  }
  return nullptr;
}

/// The position of the value among the arguments with which its region was recomputed, or -1.
std::ptrdiff_t argument_number(const StepRecord& step, const Op& user, const Value& value) {
  if (user.span < 0 || !step.spans[user.span].is_recompute) return -1;
  const std::vector<Value>& inputs = step.spans[user.span].inputs;
  const auto found = std::ranges::find(inputs, value.id, &Value::id);
  return found == inputs.end() ? -1 : found - inputs.begin();
}

/// Follows `value` from its `user` back through the operators that made it. `since` is the first
/// operator whose edits count.
void follow(const Observation& trace, const StepRecord& step, const Op* user, Value value,
            const Op* since, Sentences& out) {
  for (int steps = 0; steps < kMostStepsBack; ++steps) {
    const std::ptrdiff_t number = argument_number(step, *user, value);
    if (number >= 0)
      out.push_back(fmt::format("That is tensor argument {} of the region.", number + 1));
    if (const Op* editor = edited_by(since, *user, value)) {
      out.push_back(fmt::format("{} has edited it in place.", describe_op(*editor)));
      return;
    }
    if (const FeatureUse* hooks = first_use(trace, Feature::saved_tensor_hooks);
        hooks != nullptr && number >= 0) {
      out.push_back(
          fmt::format("It was kept by the saved-tensor hooks of {}.", describe_site(hooks->site)));
    }
    if (number >= 0 || !name_of(trace, value).empty()) return;
    const Op* made = made_by(step, *user, value);
    if (made == nullptr) {
      out.emplace_back("No operator of this step made it.");
      return;
    }
    out.push_back(fmt::format("It comes from {}.", describe_op(*made)));
    // A view holds the values of its base, so the difference is older.
    if (made->inputs.empty() || made->inputs.front().storage != value.storage) return;
    user = made;
    value = made->inputs.front();
  }
}

}  // namespace

std::string name_of(const Observation& trace, const Value& value) {
  const auto found = trace.tensor_names.find(value.id);
  return found == trace.tensor_names.end() ? "" : found->second;
}

std::string describe_input(const Observation& trace, const Op& op, std::ptrdiff_t index) {
  const std::string name = name_of(trace, op.inputs.at(index));
  return name.empty() ? fmt::format("input {}", index + 1) : fmt::format("the input `{}`", name);
}

Sentences origin_of(const Divergence& divergence, const Observation& first,
                    const Observation& second) {
  const auto [before, after] = divergence.ops;
  if (before == nullptr || after == nullptr) return {};
  if (divergence.how == Divergence::How::operators) {
    return {
        fmt::format("The other is {}.", describe_op(&divergence.op() == after ? *before : *after))};
  }
  if (before->inputs.size() != after->inputs.size()) {
    return {fmt::format("It gets {} tensors, and {} in the {}.", after->inputs.size(),
                        before->inputs.size(), &first == &second ? "forward" : "control")};
  }
  const auto is_same = [](const Value& a, const Value& b) {
    return a.fingerprint == b.fingerprint && a.type == b.type;
  };
  const auto other = std::ranges::mismatch(before->inputs, after->inputs, is_same).in2;
  if (other == after->inputs.end()) {
    if (before->arguments != after->arguments) return {};
    if (before->random_state != after->random_state)
      return {"It draws from torch's generator, whose state differs."};
    if (after->inputs.empty())
      return {"It has no tensor inputs, so its values come from Python or NumPy."};
    return {"Its inputs and arguments are the same."};
  }
  Sentences out{
      sentence(describe_input(second, *after, other - after->inputs.begin()) + " differs")};
  const StepRecord& step = second.steps.at(divergence.step);
  follow(second, step, after, *other, &first == &second ? before : step.ops.data(), out);
  // The other side may be the one that did more.
  const Value& expected = before->inputs.at(other - after->inputs.begin());
  const StepRecord& earlier = first.steps.at(divergence.step);
  const Op* editor = edited_by(earlier.ops.data(), *before, expected);
  if (editor != nullptr && edited_by(step.ops.data(), *after, *other) == nullptr &&
      editor->span == before->span) {
    out.push_back(fmt::format("Only in the {} has {} edited it.",
                              &first == &second ? "forward" : "control", describe_op(*editor)));
  }
  return out;
}

Sentences origin_of_inputs(const Observation& trace, const StepRecord& step, const Op& op) {
  const Op* made = op.inputs.empty() ? nullptr : made_by(step, op, op.inputs.front());
  if (made == nullptr) return {};
  return {fmt::format("Its first input comes from {}, in {}.", describe_op(*made),
                      describe_module(trace, made->module))};
}

std::string describe_change(const Change& change) {
  if (change.moment == Moment::recomputation)
    return fmt::format("The recomputation changes `{}`.", change.state.name);
  if (change.before == change.after) {
    return fmt::format("`{}` has changed between the forward and the recomputation.",
                       change.state.name);
  }
  return fmt::format("`{}` is {} in the forward and {} in the recomputation.", change.state.name,
                     change.before, change.after);
}

Sentences changed_between_passes(DiagnosisContext& context, int region) {
  const Observation& trace = context.trace();
  if (trace.steps.empty()) return {};
  std::vector<const Change*> changes;
  std::vector<std::string> names;
  for (const Change& change : trace.steps.back().changes) {
    const bool counts =
        (change.moment == Moment::between || change.moment == Moment::recomputation) &&
        (change.moment == Moment::between || change.state.kind != StateKind::generator) &&
        (region < 0 || change.region == region) &&
        !std::ranges::contains(context.trial.restored, change.state.name);
    if (!counts || names.size() == kMostStatesNamed ||
        std::ranges::contains(names, change.state.name))
      continue;
    changes.push_back(&change);
    names.push_back(change.state.name);
  }
  if (names.empty()) return {};
  const Observation& watched = context.writes(names);
  Sentences out;
  for (const Change* change : changes) {
    out.push_back(describe_change(*change));
    const Write* last = nullptr;
    for (const Write& write :
         watched.steps.empty() ? std::span<const Write>() : watched.steps.back().writes) {
      const bool is_better = last == nullptr || !write.backward;
      if (write.state == change->state.name && !write.site.file.empty() && is_better) last = &write;
    }
    if (last != nullptr) out.push_back(fmt::format("{} writes it.", describe_site(last->site)));
  }
  return out;
}

}  // namespace gradparity
