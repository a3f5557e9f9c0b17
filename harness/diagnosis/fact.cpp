#include "diagnosis/fact.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "diagnosis/origin.h"
#include "diagnosis/trace_queries.h"
#include "reports/text.h"

namespace gradparity {

Fact fact_at(FactKind kind, std::string text, const std::string& op, const std::string& module,
             const Site& site) {
  if (!site.file.empty()) text += fmt::format(" ({})", describe_site(site));
  return {kind, std::move(text), op, module, site.file, site.line};
}

Fact fact_at(FactKind kind, std::string text, const Observation& run, const Op& op) {
  return fact_at(kind, std::move(text), op.name, run.path(op.module), op.site);
}

namespace {

using Found = std::optional<Fact>;

Fact refusal(DiagnosisContext& context) {
  const std::optional<Failure>& failure = context.run().failure;
  if (!failure) return {FactKind::operator_refuses, "the process ends, and leaves no trace"};
  if (context.run().steps.empty()) {
    return fact_at(FactKind::operator_refuses, "the enable method raises", "", "", failure->site);
  }
  const Observation& trace = context.trace();
  std::string op = failure->backward ? "backward" : "";
  Site site = failure->site;
  std::vector<std::string> origin;
  if (trace.failure && !trace.steps.empty()) {
    const StepRecord& step = trace.steps.back();
    const Op* last = step.ops.empty() ? nullptr : &step.ops.back();
    if (!step.regions.empty() && step.regions.back().span < 0) {
      op = "checkpoint";
    } else if (last != nullptr && last->outputs.empty() && last->site == site &&
               !site.file.empty()) {
      op = last->name;
      origin = origin_of_inputs(trace, step, *last);
    }
    // Autograd itself raises with no line of the subject above it.
    if (site.file.empty() && !step.spans.empty())
      site = step.regions[step.spans.back().region].site;
  }
  const std::string what = op.empty() ? "the code" : fmt::format("`{}`", op);
  Fact fact =
      fact_at(FactKind::operator_refuses,
              fmt::format("{} raises in {}", what, describe_module(context.run(), failure->module)),
              op, context.run().path(failure->module), site);
  fact.origin = std::move(origin);
  return fact;
}

/// The first step whose loss is wrong, or the number of steps.
int step_of_wrong_loss(DiagnosisContext& context) {
  int step = context.trial.steps;
  for (const Key& key : context.faults()) {
    if (key.role == Role::loss) step = std::min(step, key.step);
  }
  return step;
}

Found forwards_differ(DiagnosisContext& context) {
  const Observation& trace = context.trace();
  const Observation& control = context.trace(control_of(context.trial));
  const auto divergence = forward_divergence(control, trace, Sought::values);
  if (!divergence) return {};
  Fact fact =
      fact_at(FactKind::forwards_differ, describe(*divergence, trace), trace, divergence->op());
  fact.origin = origin_of(*divergence, control, trace);
  return fact;
}

/// Whether kernels that run with no graph merely round differently.
bool is_other_kernel(const Divergence& divergence) {
  const auto [first, second] = divergence.ops;
  return divergence.how == Divergence::How::value && first->grad_enabled != second->grad_enabled &&
         std::ranges::any_of(second->inputs, &Value::requires_grad) &&
         same_operands(*first, *second) && first->random_state == second->random_state;
}

/// An operator that gives the same values, and yet updates other state or saves other tensors.
Found other_operands(const Observation& trace) {
  for (const StepRecord& step : trace.steps) {
    for (int span = static_cast<int>(step.spans.size()) - 1; span >= 0; --span) {
      const Region& region = step.regions[step.spans[span].region];
      if (!step.spans[span].is_recompute || !region.recomputed) continue;
      for (const auto [first, second] : align(ops_of(step, region.span), ops_of(step, span))) {
        if (first == nullptr || second == nullptr) continue;
        const std::string where = describe_module(trace, second->module);
        // The operator at which a recomputation stops early has no results to compare.
        if ((!second->edited.empty() || second->outputs.empty()) &&
            !same_operands(*first, *second)) {
          Fact fact = fact_at(FactKind::recomputation_differs,
                              fmt::format("`{}` in {} is the first operator to get other values",
                                          second->name, where),
                              trace, *second);
          fact.origin = origin_of(
              {.ops = {first, second}, .step = static_cast<int>(&step - trace.steps.data())}, trace,
              trace);
          return fact;
        }
        const auto other = std::ranges::mismatch(first->inputs, second->inputs, {},
                                                 &Value::requires_grad, &Value::requires_grad)
                               .in2;
        const bool is_comparable =
            other != second->inputs.end() && (other->parameter || !region.reentrant());
        if (is_comparable && first->inputs.size() == second->inputs.size()) {
          return fact_at(
              FactKind::recomputation_differs,
              fmt::format("{} of `{}` in {} requires a gradient only in the {}",
                          describe_input(trace, *second, other - second->inputs.begin()),
                          second->name, where, other->requires_grad ? "recomputation" : "forward"),
              trace, *second);
        }
      }
    }
  }
  return {};
}

Found recomputation_differs(DiagnosisContext& context, bool names_state) {
  const Observation& trace = context.trace();
  const auto divergence = any_recomputation_divergence(trace);
  Found fact;
  if (divergence && !is_other_kernel(*divergence)) {
    fact = fact_at(FactKind::recomputation_differs, describe(*divergence, trace), trace,
                   divergence->op());
    fact->origin = origin_of(*divergence, trace, trace);
  } else {
    fact = other_operands(trace);
  }
  if (fact && names_state) {
    std::ranges::move(changed_between_passes(context, divergence ? divergence->region : -1),
                      std::back_inserter(fact->origin));
  }
  return fact;
}

/// For state that no operator touches, such as a counter.
Found state_written_again(DiagnosisContext& context) {
  const auto drift = std::ranges::find(context.failed.findings, Kind::state_drift, &Finding::kind);
  if (drift == context.failed.findings.end() || drift->tensors.empty()) return {};
  const std::string& state = drift->tensors.front();
  const Observation& run = context.writes({state});
  for (const bool backward : {true, false}) {
    for (const StepRecord& step : run.steps) {
      const auto write = std::ranges::find(step.writes, backward, &Write::backward);
      if (write == step.writes.end()) continue;
      return fact_at(backward ? FactKind::recomputation_differs : FactKind::forwards_differ,
                     fmt::format("it changes `{}` {}", state,
                                 backward ? "again" : "in another way with checkpointing"),
                     "", run.path(write->module), write->site);
    }
  }
  if (context.value_kinds().size() > 1) return {};
  return Fact{
      FactKind::recomputation_differs,
      fmt::format("every operator gives the same values, and `{}` ends up different", state)};
}

/// The norm of the gradient of each forward operator's result. A reentrant region's operators get
/// theirs in its recomputation.
std::map<const Op*, double> gradient_norms(const StepRecord& step) {
  std::map<const Op*, double> norms;
  for (const Op* op : forward_ops(step)) norms[op] = op->gradient_norm;
  for (int span = 0; span < std::ssize(step.spans); ++span) {
    if (!step.spans[span].is_recompute) continue;
    const Ops forward = ops_of(step, step.regions[step.spans[span].region].span);
    for (const auto [first, second] : align(forward, ops_of(step, span))) {
      if (first != nullptr && second != nullptr && second->gradient_norm >= 0)
        norms[first] = second->gradient_norm;
    }
  }
  return norms;
}

Found gradient_differs(DiagnosisContext& context, double tolerance) {
  Trial traced = context.trial;
  traced.traces_gradients = true;
  const Observation& run = context.trace(traced);
  const Observation& control = context.trace(control_of(traced));
  if (run.steps.empty() || run.steps.size() != control.steps.size()) return {};
  const auto expected = gradient_norms(control.steps.back());
  const auto seen = gradient_norms(run.steps.back());
  const std::vector<Aligned> pairs =
      align(forward_ops(control.steps.back()), forward_ops(run.steps.back()));
  double largest = 0;
  for (const auto& [op, norm] : expected) largest = std::max(largest, norm);
  for (auto pair = pairs.rbegin(); pair != pairs.rend(); ++pair) {
    if (pair->first == nullptr || pair->second == nullptr) continue;
    const double wanted = expected.at(pair->first);
    const double norm = seen.at(pair->second);
    // A gradient that is zero in exact arithmetic is all rounding.
    if (wanted < 0 || norm < 0 || std::abs(norm - wanted) <= tolerance * (wanted + largest * 1e-3))
      continue;
    const Op& op = *pair->second;
    Fact fact = fact_at(FactKind::backward_differs,
                        fmt::format("the result of `{}` in {} is the first to get another "
                                    "gradient, of norm {:.6g} where the control's has {:.6g}",
                                    op.name, describe_module(run, op.module), norm, wanted),
                        run, op);
    const auto uses = [&](const Op& user) {
      return !op.outputs.empty() &&
             std::ranges::contains(user.inputs, op.outputs[0].id, &Value::id);
    };
    const std::vector<Op>& ops = run.steps.back().ops;
    if (const auto user = std::find_if(ops.begin() + (&op - ops.data()) + 1, ops.end(), uses);
        user != ops.end()) {
      fact.origin = {fmt::format("That gradient comes back from {}.", describe_op(*user))};
    }
    return fact;
  }
  return {};
}

/// The first use of a parameter whose gradient is missing, in a region that got no graph.
Found region_without_graph(DiagnosisContext& context) {
  const auto missing =
      std::ranges::find(context.failed.findings, Kind::missing_grad, &Finding::kind);
  const Observation& trace = context.trace();
  if (missing == context.failed.findings.end() || trace.steps.empty()) return {};
  const StepRecord& step = trace.steps.back();
  const std::set<std::string> names(missing->tensors.begin(), missing->tensors.end());
  for (const Op* op : forward_ops(step)) {
    const int around = checkpoint_around(step, op->span);
    if (around < 0 || op->grad_enabled || step.regions[around].any_input_requires_grad) continue;
    for (const Value& input : op->inputs) {
      if (!names.contains(name_of(trace, input))) continue;
      Fact fact =
          fact_at(FactKind::graph_cut,
                  fmt::format("`{}` uses {} with gradients off", op->name, name_of(trace, input)),
                  trace, *op);
      const Region& region = step.regions[around];
      fact.origin = {fmt::format("No input of {} requires a gradient ({}).",
                                 describe_region(trace, step, region), describe_site(region.site))};
      return fact;
    }
  }
  return {};
}

Fact backward_differs(DiagnosisContext& context) {
  const auto wrong = std::ranges::find_if(
      context.failed.findings, [](const Finding& finding) { return !finding.tensors.empty(); });
  if (wrong == context.failed.findings.end())
    return {FactKind::backward_differs, "every traced value is the same on both sides"};
  const double tolerance = std::clamp(wrong->error.value_or(1) / 100, 1e-6, 1e-2);
  const bool in_one_process = context.trial.mode.parallel == Parallel::none;
  if (Found fact = in_one_process ? gradient_differs(context, tolerance) : Found{}) return *fact;
  // Parameters are in the order of the forward, so the backward reaches the last one first.
  const std::string& parameter = wrong->tensors.back();
  const std::string text =
      fmt::format("the activations agree, and {} gets another gradient", parameter);
  const Observation& trace = context.trace();
  for (const Op* op : trace.steps.empty() ? Ops{} : forward_ops(trace.steps.back())) {
    const auto is_it = [&](const Value& input) { return name_of(trace, input) == parameter; };
    if (std::ranges::any_of(op->inputs, is_it))
      return fact_at(FactKind::backward_differs, fmt::format("{} from `{}`", text, op->name), trace,
                     *op);
  }
  return {FactKind::backward_differs, text, "", parent_of(parameter)};
}

}  // namespace

std::optional<Fact> find_graph_cut(const Observation& control, const Observation& run) {
  if (run.steps.empty() || control.steps.size() < run.steps.size()) return {};
  const StepRecord& step = run.steps.back();
  for (const auto [ours, theirs] :
       align(forward_ops(control.steps[run.steps.size() - 1]), forward_ops(step))) {
    if (ours == nullptr || theirs == nullptr || !theirs->grad_enabled) continue;
    for (size_t index = 0; index < std::min(ours->inputs.size(), theirs->inputs.size()); ++index) {
      const Value& input = theirs->inputs[index];
      if (input.requires_grad || !ours->inputs[index].requires_grad) continue;
      const Op* made = producer(step, input.id);
      const Op& op = made != nullptr ? *made : *theirs;
      Fact fact = fact_at(FactKind::graph_cut,
                          fmt::format("{} of `{}` in {} has a graph only without checkpointing",
                                      made != nullptr ? "the result" : "an input", op.name,
                                      describe_module(run, op.module)),
                          run, op);
      if (made == nullptr) return fact;
      if (made->span >= 0 && !made->grad_enabled) {
        const Region& region = step.regions[step.spans[made->span].region];
        fact.origin = {fmt::format("It is made with gradients off, in {} ({}).",
                                   describe_region(run, step, region), describe_site(region.site))};
      }
      fact.origin.push_back(fmt::format("{} is the first to use it.", describe_op(*theirs)));
      return fact;
    }
  }
  return {};
}

namespace {

Fact first_departure(DiagnosisContext& context, bool names_state) {
  if (context.value_kinds().empty())
    return {FactKind::not_checkpointed, "no loss, gradient or state differs"};
  if (context.run().steps.empty()) return refusal(context);
  const Observation& trace = context.trace();
  const std::optional<Failure>& failure = context.run().failure;
  if (failure && !failure->backward) return refusal(context);
  const auto cut = [&] { return find_graph_cut(context.trace(control_of(context.trial)), trace); };

  Found fact;
  // The trace ends with the first step that has a fault, so a wrong loss in it comes before all
  // else.
  if (context.has(Kind::wrong_loss) && step_of_wrong_loss(context) < std::ssize(trace.steps)) {
    const auto earlier = any_recomputation_divergence(trace);
    const bool is_result =
        earlier && earlier->step < step_of_wrong_loss(context) && !is_other_kernel(*earlier);
    if (!is_result) fact = forwards_differ(context);
  }
  if (!fact) fact = region_without_graph(context);
  if (!fact && context.has(Kind::missing_grad)) fact = cut();
  if (!fact) fact = recomputation_differs(context, names_state);
  // A backward that raises after a recomputation has not failed for want of a graph.
  const bool raises_later = failure && !trace.steps.empty() &&
                            std::ranges::any_of(trace.steps.back().spans, &Span::is_recompute);
  if (!fact && !raises_later && context.value_kinds() != std::set{Kind::state_drift}) fact = cut();
  if (!fact && failure) {
    fact = refusal(context);
    if (names_state) add_new(fact->origin, changed_between_passes(context, -1));
  }
  if (!fact) fact = state_written_again(context);
  return fact ? *fact : backward_differs(context);
}

}  // namespace

Fact find_fact(DiagnosisContext& context, bool names_state) {
  Fact fact = first_departure(context, names_state);
  const Site site{fact.file, fact.line};
  if (!is_installed(site) || context.run().steps.empty()) return fact;
  const Observation& trace = context.trace();
  for (const StepRecord& step : trace.steps) {
    const auto op = std::ranges::find_if(step.ops, [&](const Op& each) {
      return each.site == site && trace.path(each.module) == fact.module;
    });
    if (const Call* call = op == step.ops.end() ? nullptr : users_call(step, trace, *op)) {
      fact.origin.push_back(
          fmt::format("Your code gets there from {}.", describe_site(call->site)));
      break;
    }
  }
  return fact;
}

}  // namespace gradparity
