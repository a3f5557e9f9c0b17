#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detectors.h"
#include "diagnosis/fact.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/verdict.h"

namespace gradparity::detectors {
namespace {

bool requires_grad(const Op& op) { return std::ranges::any_of(op.outputs, &Value::requires_grad); }

/// The first operator of `run` that drops a graph which the control keeps at that point.
const Op* first_cut(const Observation& control, const Observation& run) {
  if (control.steps.empty() || run.steps.empty()) return nullptr;
  const Op* extra = nullptr;
  for (const auto [ours, theirs] :
       align(forward_ops(control.steps[0]), forward_ops(run.steps[0]))) {
    if (theirs == nullptr) continue;
    if (ours != nullptr) {
      if (requires_grad(*ours) && !requires_grad(*theirs)) return extra != nullptr ? extra : theirs;
    } else if (extra == nullptr && !requires_grad(*theirs) &&
               std::ranges::any_of(theirs->inputs, &Value::requires_grad)) {
      extra = theirs;
    }
  }
  return extra;
}

void point_at(const Divergence& divergence, const Observation& run, Diagnosis& found) {
  found.module = run.path(divergence.op().module);
  found.site = divergence.op().site;
}

/// The code inside torch's checkpoints is the same in both runs, so point at the call instead.
void prefer_the_call(const Divergence& divergence, const Observation& run, Diagnosis& found) {
  const StepRecord& step = run.steps.at(divergence.step);
  const Op* op = divergence.ops.second;
  if (op == nullptr) {
    for (const Op& other_op : step.ops) {
      if (op == nullptr && other_op.module == divergence.op().module) op = &other_op;
    }
  }
  if (op == nullptr || op->span < 0) return;
  const Region& region = step.regions[step.spans[op->span].region];
  if (op->module == region.module || region.site.file.empty()) return;
  found.evidence.push_back(fmt::format("That operator is at {}.", describe_site(found.site)));
  found.site = region.site;
}

constexpr const char* kSameCall =
    "Give torch's checkpoint the very call that runs without checkpointing.";

/// The findings that remain when each region is a plain call.
std::set<Kind> kinds_with_plain_calls(DiagnosisContext& context) {
  // With either of these interventions, both sides take the same path.
  if (context.value_kinds().empty() || context.trial.has(Intervention::same_path) ||
      context.trial.has(Intervention::wrap_blocks))
    return {};
  const CaseResult plain =
      judge(context.trials, against_control(with(context.trial, Intervention::bypass)));
  std::set<Kind> kinds = context.value_kinds();
  std::erase_if(kinds, [&](Kind kind) { return !has_kind(plain, kind); });
  return kinds;
}

/// The subject's own checkpoint cannot be made a plain call.
bool keeps_own_checkpoint(const Observation& run, const Observation& control) {
  return own_function(run, control) != nullptr ||
         (!run.failure && std::ranges::none_of(run.steps.at(0).regions, &Region::bypassed));
}

bool is_before_any_backward(const Divergence& divergence, const Observation& run) {
  if (divergence.step > 0) return false;
  const std::vector<Op>& ops = run.steps.front().ops;
  const Op* op = divergence.ops.second;
  return op == nullptr ||
         std::none_of(ops.data(), op, [](const Op& each) { return each.backward; });
}

/// Takes the checkpointing path in the control too, so that any further fault can be found.
void set_path_aside(DiagnosisContext& context, Diagnosis& found) {
  Attempt same = context.attempt(with(context.trial, Intervention::same_path), "");
  if (!judged(same.result)) {
    // That path raises, so put torch's checkpoint around the blocks of the usual one.
    same = context.attempt_wrapped_blocks();
    const std::optional<Failure>& failure = context.trials.run(same.trial).failure;
    if (!judged(same.result) || (failure && !failure->backward)) return;
  }
  same.fixed = found.kinds;
  found.fix = std::move(same);
}

/// The control's call of the outermost module around the divergence that the run never calls.
const Call* call_left_out(const Observation& control, const Observation& run,
                          const Divergence& divergence) {
  if (divergence.ops.second != nullptr) return nullptr;
  const std::vector<Call>& calls = run.steps.at(divergence.step).calls;
  const std::string path = control.path(divergence.ops.first->module);
  for (const Call& call : control.steps.at(divergence.step).calls) {
    if (within(path, control.path(call.module)) && !call.site.file.empty() &&
        !std::ranges::contains(calls, call.module, &Call::module))
      return &call;
  }
  return nullptr;
}

/// After the first difference all values differ. Yet the code can be seen to differ again where it
/// passes another constant, or leaves out a module that trains.
void add_later_differences(const Observation& control, const Observation& run,
                           const Divergence& first, Diagnosis& found) {
  std::set<Site> places{found.site, first.op().site};
  std::set<Site> operators{first.op().site};
  for (const Aligned& pair :
       align(forward_ops(control.steps.at(first.step)), forward_ops(run.steps.at(first.step)))) {
    if (pair.first == nullptr) continue;
    const Divergence later{Divergence::How::value, pair, first.step};
    Diagnosis other{.cause = Cause::different_path,
                    .evidence = {found.evidence.front()},
                    .remedies = found.remedies,
                    .kinds = found.kinds};
    if (pair.second == nullptr) {
      const auto trains = [](const Value& value) { return value.parameter && value.requires_grad; };
      const Call* call = std::ranges::any_of(pair.first->inputs, trains)
                             ? call_left_out(control, run, later)
                             : nullptr;
      if (call == nullptr) continue;
      other.module = run.path(call->module);
      other.site = call->site;
    } else {
      const bool is_constant = pair.second->arguments.find('.') != std::string::npos &&
                               pair.first->site == pair.second->site;
      if (pair.first->arguments == pair.second->arguments || !is_constant ||
          !operators.insert(pair.second->site).second)
        continue;
      point_at(later, run, other);
      prefer_the_call(later, run, other);
    }
    if (!places.insert(other.site).second) continue;
    const Op& op = later.op();
    other.fact = {FactKind::forwards_differ,
                  pair.second == nullptr
                      ? describe(later, run)
                      : fmt::format("further on, {} gets ({}) in place of ({})", describe_op(op),
                                    op.arguments, pair.first->arguments),
                  op.name,
                  run.path(op.module),
                  op.site.file,
                  op.site.line};
    found.others.push_back(std::move(other));
  }
}

/// Whether both sides compute the same once the control loses its key-value cache as well.
bool agree_without_cache(DiagnosisContext& context) {
  const Trial uncached =
      with(with(context.trial, Intervention::kv_cache_off), Intervention::bypass);
  const Run& control = context.trials.run(control_of(uncached));
  const Run& run = context.trials.run(uncached);
  // With no cache a prefix fits no mask or reaches no loss, and both sides raise.
  if (control.failure && run.failure) {
    return control.failure->backward == run.failure->backward &&
           control.failure->site == run.failure->site;
  }
  if (control.failure || run.failure) return false;
  const CaseResult result = judge(context.trials, against_control(uncached));
  return std::ranges::none_of(context.value_kinds(),
                              [&](Kind kind) { return has_kind(result, kind); });
}

/// The first operator that only one of the two forwards runs.
const Op* first_unpaired(const Observation& control, const Observation& run) {
  if (control.steps.empty() || run.steps.empty()) return nullptr;
  const Op* only_in_control = nullptr;
  for (const auto [ours, theirs] :
       align(forward_ops(control.steps.back()), forward_ops(run.steps.back()))) {
    if (ours == nullptr) return theirs;
    if (theirs == nullptr && only_in_control == nullptr) only_in_control = ours;
  }
  return only_in_control;
}

}  // namespace

Found leaf_edited(DiagnosisContext& context) {
  const std::optional<Failure>& failure = context.run().failure;
  if (!failure || failure->backward || context.trace().steps.empty()) return {};
  const Observation& trace = context.trace();
  const Ops ops = forward_ops(trace.steps.back());
  if (ops.empty()) return {};
  const Op& edit = *ops.back();
  const bool in_place = edit.name.ends_with('_') || edit.name == "setitem";
  if (!in_place || !edit.outputs.empty() || edit.inputs.empty() || !edit.inputs[0].requires_grad)
    return {};
  // Point at the operator that allocated the tensor with no graph, not at a view of it.
  const uint64_t storage = edit.inputs[0].storage;
  const auto made = std::find_if(ops.rbegin(), ops.rend(), [&](const Op* op) {
    return std::ranges::contains(op->outputs, storage, &Value::storage) &&
           !std::ranges::contains(op->inputs, storage, &Value::storage);
  });
  if (made == ops.rend() || requires_grad(**made)) return {};
  if (!has_kind(judge(context.trials, against_control(with(context.trial, Intervention::bypass))),
                Kind::crash))
    return {};
  Diagnosis found{Cause::leaf_edited, trace.path(edit.module), edit.site};
  found.kinds = {Kind::crash};
  found.evidence = {fmt::format(
      "With checkpointing on, the result of `{}` in {} is made to require a gradient, and "
      "`{}` then edits it.",
      (*made)->name, describe_module(trace, (*made)->module), edit.name)};
  found.remedies =
      remedies::hook_outputs({trace.path((*made)->module)}, "output.clone()",
                             "Hand the model a copy of that result, which it may edit.");
  if (Attempt copied = context.attempt(remedies::applied(context.trial, found.remedies.front()),
                                       "with a copy of that result")) {
    found.fix = std::move(copied);
  }
  return found;
}

Found different_path(DiagnosisContext& context) {
  Diagnosis found{.cause = Cause::different_path, .kinds = kinds_with_plain_calls(context)};
  if (found.kinds.empty()) return {};
  const Observation& control = context.trace(control_of(context.trial));
  const Observation& run = context.trace(with(context.trial, Intervention::bypass));
  const auto divergence = forward_divergence(control, run, Sought::values);
  // Where a checkpoint still runs, only the first forward is evidence.
  const bool recomputes =
      keeps_own_checkpoint(run, control) || first_recomputation_by_hand(run) != nullptr;
  if (recomputes && !(divergence && is_before_any_backward(*divergence, run) &&
                      found.kinds.contains(Kind::wrong_loss)))
    return {};
  found.evidence = {"It fails even when each region is a plain call."};
  if (run.failure && !run.failure->backward) {
    found.module = run.path(run.failure->module);
    found.site = run.failure->site;
  } else if (divergence) {
    point_at(*divergence, run, found);
    prefer_the_call(*divergence, run, found);
    if (const Call* call = call_left_out(control, run, *divergence)) {
      found.module = run.path(call->module);
      found.site = call->site;
    }
  } else if (const Op* cut = first_cut(control, run)) {
    found.module = run.path(cut->module);
    found.site = cut->site;
    found.fact = fact_at(FactKind::graph_cut,
                         fmt::format("the values are the same, and `{}` in {} drops their graph",
                                     cut->name, describe_module(run, cut->module)),
                         run, *cut);
  } else {
    return {};
  }
  if (agree_without_cache(context)) {
    found.cause = Cause::cache_dropped;
    found.evidence = {"With the key-value cache off in the control too, both sides agree."};
    if (divergence && !divergence->op().grad_enabled) {
      found.remedies = remedies::only_with_grad();
      const Observation& holder = divergence->ops.second == &divergence->op() ? run : control;
      if (const Call* call =
              users_call(holder.steps.at(divergence->step), holder, divergence->op()))
        found.site = call->site;
    }
  } else {
    found.remedies = remedies::wrap_blocks(context, kSameCall);
    if (divergence) add_later_differences(control, run, *divergence, found);
  }
  set_path_aside(context, found);
  return found;
}

Found different_backward(DiagnosisContext& context) {
  Diagnosis found{.cause = Cause::different_path, .kinds = kinds_with_plain_calls(context)};
  if (found.kinds.empty()) return {};
  const Observation& control = context.trace(control_of(context.trial));
  const Observation& run = context.trace(with(context.trial, Intervention::bypass));
  if (keeps_own_checkpoint(run, control) || first_recomputation_by_hand(run) != nullptr) return {};
  found.evidence = {
      "It fails even when each region is a plain call, though the forward gives the same values."};
  if (const Op* op = first_unpaired(control, run)) {
    found.module = run.path(op->module);
    found.site = op->site;
    found.evidence.push_back(fmt::format("Only one side runs {}.", describe_op(*op)));
  }
  found.remedies = remedies::wrap_blocks(context, kSameCall);
  set_path_aside(context, found);
  return found;
}

Found custom_function(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  Diagnosis found{Cause::custom_function};
  if (trace.failure && trace.failure->span >= 0) {
    const StepRecord& step = trace.steps.back();
    const Region& region = step.regions[step.spans[trace.failure->span].region];
    // A backward that unpacks a saved tensor also raises for a recomputation that went wrong.
    if (region.kind == RegionKind::function && !region.recomputed &&
        !recomputation_divergence(trace, Sought::values)) {
      found.module = trace.path(region.module);
      found.site = trace.failure->site;
      found.kinds = {Kind::crash};
      found.evidence = {fmt::format("It raises inside the custom Function {}.", region.function)};
      return found;
    }
  }
  const Region* own = own_function(trace, context.trials.run(control_of(context.trial)).main());
  if (own == nullptr) return {};
  found.fix = context.attempt(with(context.trial, Intervention::wrap_blocks),
                              "with torch's checkpoint around each block");
  if (!*found.fix && !any_recomputation_divergence(trace)) {
    // It recomputes the right values, so only its backward is left to be wrong.
    Trial inlined = with(context.trial, Intervention::bypass);
    inlined.layout.disabling.inlined_functions.push_back(own->function);
    const CaseResult result = context.attempt(inlined, "").result;
    const auto is_left = [&](Kind kind) { return has_kind(result, kind); };
    if (result.status == Status::error || std::ranges::any_of(context.value_kinds(), is_left))
      return {};
    found.kinds = context.value_kinds();
    found.fix.reset();
  }
  if (found.fix ? !*found.fix : found.kinds.empty()) return {};
  found.module = trace.path(own->module);
  found.site = own->site;
  // The last line of its backward is where the gradients are handed back.
  const StepRecord& step = trace.steps.front();
  for (const Op& op : step.ops) {
    if (op.span < 0 || !step.spans[op.span].is_recompute) continue;
    if (&step.regions[step.spans[op.span].region] == own && op.module == own->module) {
      found.site = op.site;
    }
  }
  if (trace.failure && trace.failure->span >= 0 && !trace.failure->site.file.empty())
    found.site = trace.failure->site;
  found.evidence = {fmt::format("The custom Function {} runs only with checkpointing, from {}.",
                                own->function, describe_site(own->site))};
  if (!found.fix)
    found.evidence.emplace_back("It goes away when that Function's forward runs as ordinary code.");
  found.remedies = remedies::replace_function(
      context, *own, fmt::format("Use torch's checkpoint in place of {}.", own->function));
  return found;
}

Found grad_mode(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  if (!runs_reentrant(trace) || context.value_kinds().empty()) return {};
  const auto divergence = recomputation_divergence(trace, Sought::values);
  const bool raises_inside = trace.failure && !trace.failure->backward && trace.failure->span >= 0;
  if (!divergence && !raises_inside) return {};
  // Kernels may round differently under no_grad, so require other operators or another loss.
  if (divergence && divergence->how == Divergence::How::value && !context.has(Kind::wrong_loss) &&
      divergence->ops.first->arguments == divergence->ops.second->arguments) {
    return {};
  }
  Diagnosis found{Cause::grad_mode};
  found.fix = context.attempt(with(context.trial, Intervention::grad_in_forward),
                              "with gradients on in each region's forward");
  if (!*found.fix) return {};
  if (divergence) {
    point_at(*divergence, trace, found);
  } else {
    found.module = trace.path(trace.failure->module);
    found.site = trace.failure->site;
  }
  found.remedies = remedies::non_reentrant(context, ", whose forward records a graph");
  if (context.has(Kind::missing_grad))
    found.others = results_without_graph(context, context.attempt_non_reentrant().trial);
  return found;
}

}  // namespace gradparity::detectors
