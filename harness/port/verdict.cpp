#include "port/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "diagnosis/trace_queries.h"
#include "judging/findings.h"
#include "judging/open_differences.h"
#include "judging/rounding.h"
#include "judging/structure.h"
#include "judging/verdict.h"
#include "port/locate.h"
#include "recording/thresholds.h"
#include "reports/text.h"

namespace gradparity::port {
namespace {

using Deltas = std::vector<Delta>;

Deltas those(Deltas all, const auto& wanted) {
  std::erase_if(all, std::not_fn(wanted));
  return all;
}

std::string how(const Delta& delta) {
  switch (delta.relation) {
    case Relation::missing:
      return "is missing in the port";
    case Relation::appeared:
      return "exists only in the port";
    case Relation::not_finite:
      return "is not finite in the port";
    case Relation::unequal:
      return "is infinite in other places";
    case Relation::reshaped:
      return "has another size";
    default:
      return fmt::format("has a relative error of {:.2g}", delta.relative());
  }
}

const Delta& largest(const Deltas& some) {
  return *std::ranges::max_element(some, {}, [](const Delta& delta) {
    return std::tuple{delta.relation != Relation::differs, delta.key.role != Role::loss,
                      delta.difference.error_norm};
  });
}

Finding finding_of(Kind kind, const Deltas& faults, std::string message) {
  Finding finding{.kind = kind, .message = std::move(message)};
  for (const Delta& fault : faults) finding.tensors.push_back(fault.key.name);
  if (const Delta& example = largest(faults); example.relation == Relation::differs)
    finding.error = example.relative();
  return finding;
}

/// A zero gradient and a missing one are the same, since neither changes the parameter.
void equate_zero_and_missing(const Run& reference, const Run& port, Deltas& all) {
  for (Delta& delta : all) {
    if (!is_gradient(delta) ||
        (delta.relation != Relation::missing && delta.relation != Relation::appeared))
      continue;
    const Run& owner = delta.relation == Relation::missing ? reference : port;
    const auto& tensors = owner.main().steps.at(delta.key.step).tensors;
    const auto tensor = std::ranges::find_if(tensors, [&](const Snapshot& each) {
      return each.role == Role::gradient && each.name == delta.key.name;
    });
    if (tensor->norm == 0 && tensor->non_finite == 0) delta.relation = Relation::unused;
  }
}

/// Takes out of `all` the parameters that one side alone has, with a finding if they train.
void report_one_sided(const std::vector<std::string>& names, bool in_port, Deltas& all,
                      CaseResult& result) {
  std::vector<std::string> training;
  std::vector<std::string> idle;
  for (const std::string& name : names) {
    const auto is_its = [&](const Delta& delta) {
      return is_gradient(delta) && delta.key.name == (in_port ? name : kReferenceOnly + name);
    };
    (std::ranges::any_of(those(all, is_its), is_plain_fault) ? training : idle).push_back(name);
    std::erase_if(all, is_its);
  }
  const char* side = in_port ? "port" : "reference";
  if (!idle.empty())
    result.notes.push_back(fmt::format(
        "only the {} has these parameters, which get no gradient: {}", side, some_of(idle, 12)));
  if (training.empty()) return;
  result.findings.push_back(
      {.kind = in_port ? Kind::wrong_grad : Kind::missing_grad,
       .message = fmt::format("only the {} has {}: {}", side, counted(training.size(), "parameter"),
                              some_of(training)),
       .module = parent_of(training.front()),
       .tensors = training});
}

/// Both sides' traces of one step.
class Traces {
 public:
  Traces(const Sides& sides, PortRunner& runner, int step) : sides_(sides) {
    for (const bool float64 : {true, false}) {
      Trial trial{.steps = step + 1, .float64 = float64, .tracing = Tracing::full};
      reference_ = runner.evaluate(trial);
      trial.runs_port = true;
      port_ = runner.evaluate(trial);
      // The first leaves room for constants that stay in float32, and the second sees more.
      tolerances_ = float64 ? std::vector{4 * thresholds::kFloat32Roundoff, thresholds::kVanished}
                            : std::vector{16 * thresholds::kFloat32Remainder};
      if (!port_.failure && !reference_.failure) break;
    }
  }

  /// `with_finest` is for forwards that are known to differ.
  std::optional<Mismatch> find(auto search, bool with_finest) const {
    for (const double tolerance : tolerances_ | std::views::take(with_finest ? 2 : 1)) {
      if (auto found =
              search(traced(port_, &Pair::port), traced(reference_, &Pair::reference), tolerance))
        return found;
    }
    return {};
  }

  /// Null if there is none.
  [[nodiscard]] const TracedValue* first_user_of(const std::string& weight) const {
    const auto found = std::ranges::find_if(port_.trace, [&](const TracedValue& value) {
      return std::ranges::contains(value.weights, weight);
    });
    return found == port_.trace.end() ? nullptr : &*found;
  }

 private:
  [[nodiscard]] Traced traced(const Evaluation& side, std::string Pair::* name) const {
    Traced result{side.trace};
    for (const Pair& output : sides_.outputs) {
      if (side.traced_outputs.contains(output.*name))
        result.outputs.push_back(side.traced_outputs.at(output.*name));
    }
    return result;
  }

  const Sides& sides_;
  Evaluation port_;
  Evaluation reference_;
  std::vector<double> tolerances_;
};

std::string describe_operator(const TracedValue& value) {
  return fmt::format("`{}`{}{}", value.name, value.module.empty() ? "" : " in " + value.module,
                     value.site.file.empty() ? "" : " (" + describe_site(value.site) + ")");
}

void place(const TracedValue& at_fault, FactKind kind, const std::string& what, Finding& finding) {
  finding.module = at_fault.module;
  finding.file = at_fault.site.file;
  finding.line = at_fault.site.line;
  finding.fact = {kind,          describe_operator(at_fault) + ' ' + what,
                  at_fault.name, finding.module,
                  finding.file,  finding.line};
}

/// Every gradient follows from the forward, so a forward that differs is the one finding.
Finding forward_finding(const Deltas& faults, const std::optional<Mismatch>& mismatch,
                        const GradCounts& counts) {
  const Deltas outputs = those(faults, std::not_fn(is_gradient));
  // A slight fault is plain in the gradients near it, and may be as small as rounding by the
  // outputs.
  Finding finding = outputs.empty()
                        ? finding_of(Kind::wrong_loss, faults,
                                     "the forward differs, by no more than rounding in the outputs")
                        : finding_of(Kind::wrong_loss, outputs,
                                     fmt::format("the forward differs: the output `{}` {}",
                                                 largest(outputs).key.name, how(largest(outputs))));
  if (counts.wrong + counts.missing > 0) {
    finding.message += fmt::format(", and {} of {} gradients differ", counts.wrong + counts.missing,
                                   counts.compared + counts.missing);
  }
  if (!mismatch) return finding;
  place(*mismatch->port, FactKind::forwards_differ,
        "gives the first value that the reference does not", finding);
  if (mismatch->reference != nullptr)
    finding.fact->origin = {
        fmt::format("There the reference has {}.", describe_operator(*mismatch->reference))};
  if (mismatch->last_suspect != nullptr) {
    finding.fact->origin.push_back(fmt::format(
        "The two take different steps, so the fault may lie in any operator from there to {}.",
        describe_operator(*mismatch->last_suspect)));
  }
  return finding;
}

void add_backward_findings(const Deltas& faults, const Traces& traces, CaseResult& result) {
  const std::optional<Mismatch> mismatch = traces.find(first_wrong_gradient, false);
  for (const bool missing : {true, false}) {
    const Deltas some = those(faults, [&](const Delta& fault) {
      return (fault.relation == Relation::missing) == missing;
    });
    if (some.empty()) continue;
    const Delta& example = largest(some);
    Finding finding = finding_of(
        missing ? Kind::missing_grad : Kind::wrong_grad, some,
        fmt::format("the forward agrees, but {} of {} gradients {} {}; that of {} {}", some.size(),
                    result.grads.compared + result.grads.missing, some.size() == 1 ? "is" : "are",
                    missing ? "missing" : "wrong", example.key.name, how(example)));
    // The backward reaches the last parameter first.
    finding.module = parent_of(some.back().key.name);
    if (mismatch && mismatch->cuts_graph) {
      place(*mismatch->port, FactKind::graph_cut, "passes no gradient on, where the reference does",
            finding);
      if (!mismatch->port->name.starts_with("detach"))
        finding.fact->origin = {
            "If it is in a custom Function, that Function's backward gives another gradient."};
    } else if (mismatch) {
      place(*mismatch->port, FactKind::backward_differs, "is the first to pass on another gradient",
            finding);
    } else if (const TracedValue* user = traces.first_user_of(some.back().key.name)) {
      place(*user, FactKind::backward_differs,
            "uses such a weight, and every activation's gradient agrees", finding);
    }
    result.findings.push_back(std::move(finding));
  }
}

std::string describe_step(const std::vector<GivenStep>& steps, int step) {
  if (steps.at(step).training) return "It shows in training mode, and not in eval mode.";
  if (step == 0) return "";
  if (steps[step - 1].training)
    return "It shows in eval mode after a step in training mode, so check the running statistics.";
  return fmt::format("It first shows on batch {}.", steps[step].batch + 1);
}

/// For the first step that has a fault.
void add_findings(const Sides& sides, PortRunner& runner, const Deltas& every_fault,
                  CaseResult& result) {
  const int step =
      std::ranges::min(every_fault, {}, [](const Delta& fault) { return fault.key.step; }).key.step;
  const Deltas faults =
      those(every_fault, [&](const Delta& fault) { return fault.key.step == step; });
  const Traces traces(sides, runner, step);
  const bool outputs_differ = !std::ranges::all_of(faults, is_gradient);
  const std::optional<Mismatch> mismatch = traces.find(first_wrong_value, outputs_differ);
  const size_t first = result.findings.size();
  if (outputs_differ || mismatch) {
    result.findings.push_back(forward_finding(faults, mismatch, result.grads));
  } else {
    add_backward_findings(faults, traces, result);
  }
  const auto proof = std::ranges::find(result.experiments, false, &Measurement::passed);
  for (Finding& finding : result.findings | std::views::drop(first)) {
    if (const std::string when = describe_step(sides.port_steps, step); !when.empty())
      finding.evidence.push_back(when);
    if (proof != result.experiments.end() && finding.error)
      finding.evidence.push_back("It is not rounding: " + describe(*proof) + ".");
  }
}

}  // namespace

void report_failure(const Failure& failure, const std::string& printed, bool of_port,
                    CaseResult& result) {
  result.output = printed + failure.traceback;
  if (of_port && is_subjects_fault(failure.kind)) {
    result.findings.push_back(
        {.kind = Kind::crash,
         .message = "only the port fails on the reference's weights and batch: " + failure.message,
         .file = failure.site.file,
         .line = failure.site.line});
  } else {
    result.reason =
        fmt::format("the {} cannot run: {}", of_port ? "port" : "reference", failure.message);
  }
}

void judge(const Sides& sides, CaseResult& result) {
  PortRunner runner(sides);
  TrialCache trials(runner);
  const int steps = static_cast<int>(sides.port_steps.size());
  const Comparison comparison{.baseline = {.steps = steps},
                              .candidate = {.runs_port = true, .steps = steps},
                              .same_code = false};
  for (const Trial& trial : {comparison.baseline, comparison.candidate}) {
    const Run& run = trials.run(trial);
    if (run.failure) return report_failure(*run.failure, run.output, trial.runs_port, result);
    result.output += run.output;
  }
  const Run& reference = trials.run(comparison.baseline);
  Deltas all = comparison.compare(trials);
  equate_zero_and_missing(reference, trials.run(comparison.candidate), all);
  report_one_sided(sides.weights.port_only, true, all, result);
  report_one_sided(sides.weights.reference_only, false, all, result);

  const Explanation explanation = explain_differences(trials, comparison, all);
  const Deltas faults = those(all, [&](const Delta& delta) {
    return is_plain_fault(delta) || explanation.faults.contains(delta.key);
  });
  result.grads = count_gradients(all, faults);
  result.layers =
      layer_errors(all, repeated_blocks({sides.port_survey.modules, sides.port_survey.parameters}));
  result.experiments = explanation.measurements;
  add_new(result.notes, explanation.notes);
  if (!faults.empty()) add_findings(sides, runner, faults, result);
  if (!result.findings.empty()) {
    std::erase(result.experiments, Measurement{Experiment::equal_bits});
    return;
  }
  const GradientStats gradients = signal(reference);
  result.reason = !gradients.finite ? "the reference's loss or gradients are not finite"
                  : gradients.non_zero.empty()
                      ? "no gradient carries a signal: each is zero or absent"
                      : explanation.undecided.value_or("");
  result.status = result.reason.empty() ? Status::pass : Status::inconclusive;
  if (result.status == Status::pass) result.cleared = describe(result.experiments);
}

}  // namespace gradparity::port
