#include "port/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "judging/findings.h"
#include "judging/structure.h"
#include "reports/text.h"

namespace gradparity::port {
namespace {

using TensorVerdicts = std::vector<TensorVerdict>;

TensorVerdicts those(TensorVerdicts verdicts, const auto& wanted) {
  std::erase_if(verdicts, [&](const TensorVerdict& verdict) { return !wanted(verdict); });
  return verdicts;
}

std::vector<Delta> deltas_of(const TensorVerdicts& verdicts) {
  std::vector<Delta> all;
  all.reserve(verdicts.size());
  for (const TensorVerdict& verdict : verdicts) all.push_back(verdict.delta);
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
    default:
      return fmt::format("has a relative error of {:.2g}", delta.relative());
  }
}

const TensorVerdict& largest(const TensorVerdicts& verdicts) {
  return *std::ranges::max_element(verdicts, {}, [](const TensorVerdict& verdict) {
    return std::pair{verdict.delta.relation != Relation::differs,
                     verdict.delta.difference.error_norm};
  });
}

Finding finding_of(Kind kind, const TensorVerdicts& faults, std::string message) {
  Finding finding{.kind = kind, .message = std::move(message)};
  for (const TensorVerdict& verdict : faults) finding.tensors.push_back(verdict.delta.key.name);
  if (const Delta& example = largest(faults).delta; example.relation == Relation::differs)
    finding.error = example.relative();
  if (const std::string proof = largest(faults).proof; !proof.empty()) {
    finding.evidence.push_back("It is not rounding: " + proof + ".");
  }
  return finding;
}

void place(const FirstDivergence& divergence, bool backward, Finding& finding) {
  finding.module = divergence.module;
  if (!divergence.edge.verdict) return;
  finding.evidence.insert(finding.evidence.begin(),
                          fmt::format("The sides first part at the {}{} of {}, which {}.",
                                      backward ? "gradient of the " : "",
                                      divergence.edge.opens != backward ? "input" : "output",
                                      divergence.edge.module, how(divergence.edge.verdict->delta)));
}

/// Every gradient follows from the forward, so a forward that differs is the one finding.
Finding forward_finding(const TensorVerdicts& outputs,
                        const std::optional<FirstDivergence>& divergence,
                        const GradCounts& counts) {
  const Delta& example = largest(outputs).delta;
  Finding finding = finding_of(
      Kind::wrong_loss, outputs,
      fmt::format("the forward differs: the output `{}` {}", example.key.name, how(example)));
  if (counts.wrong + counts.missing > 0) {
    finding.message += fmt::format(", and {} of {} gradients differ", counts.wrong + counts.missing,
                                   counts.compared + counts.missing);
  }
  if (divergence) {
    place(*divergence, /*backward=*/false, finding);
  } else {
    finding.evidence.emplace_back(
        "No module that both sides call shows it, so it is in the code around them.");
  }
  return finding;
}

void add_backward_findings(const TensorVerdicts& faults,
                           const std::optional<FirstDivergence>& divergence, CaseResult& result) {
  for (const bool missing : {true, false}) {
    const TensorVerdicts some = those(faults, [&](const TensorVerdict& verdict) {
      return (verdict.delta.relation == Relation::missing) == missing;
    });
    if (some.empty()) continue;
    const Delta& example = largest(some).delta;
    Finding finding = finding_of(
        missing ? Kind::missing_grad : Kind::wrong_grad, some,
        fmt::format("the forward agrees, but {} of {} gradients {} {}; that of {} {}", some.size(),
                    result.grads.compared + result.grads.missing, some.size() == 1 ? "is" : "are",
                    missing ? "missing" : "wrong", example.key.name, how(example)));
    // No module boundary differs, so use a parameter's module. The backward reaches the last first.
    finding.module = parent_of(some.back().delta.key.name);
    if (divergence) place(*divergence, /*backward=*/true, finding);
    result.findings.push_back(std::move(finding));
  }
}

std::string why_inconclusive(const TensorVerdicts& verdicts) {
  const auto any = [&](const auto& holds) { return std::ranges::any_of(verdicts, holds); };
  if (any([](const TensorVerdict& verdict) {
        return verdict.delta.key.role == Role::gradient &&
               verdict.delta.difference.non_finite_reference > 0;
      })) {
    return "the reference's gradients are not finite";
  }
  if (!any([](const TensorVerdict& verdict) {
        return verdict.delta.key.role == Role::gradient &&
               verdict.delta.difference.reference_norm > 0;
      })) {
    return "no gradient carries a signal: each is zero or absent";
  }
  const TensorVerdicts undecided = those(verdicts, [](const TensorVerdict& verdict) {
    return verdict.difference_class == DifferenceClass::undecided;
  });
  if (undecided.empty()) return "";
  const Delta& example = largest(undecided).delta;
  return fmt::format(
      "{} {}, and the reference's own rounding or randomness is too near that to tell",
      example.key.name, how(example));
}

}  // namespace

void judge(const Evidence& evidence, const Renames& rename, const std::vector<std::string>& blocks,
           CaseResult& result) {
  const TensorVerdicts& all = evidence.verdicts;
  const TensorVerdicts faults = those(all, [](const TensorVerdict& verdict) {
    return verdict.difference_class == DifferenceClass::fault;
  });
  result.grads = count_gradients(deltas_of(all), deltas_of(faults));
  result.layers = layer_errors(deltas_of(all), blocks);
  const DifferenceClass worst =
      std::ranges::max(all, {}, &TensorVerdict::difference_class).difference_class;

  if (worst >= DifferenceClass::rounding) {
    const std::optional<FirstDivergence> divergence =
        first_divergence(evidence.edges(/*backward=*/false, rename, blocks));
    TensorVerdicts outputs = those(
        faults, [](const TensorVerdict& verdict) { return verdict.delta.key.role == Role::loss; });
    // A small fault is clear in its own module, but may shrink to rounding by the outputs.
    if (outputs.empty() && divergence && divergence->subtle()) {
      outputs = those(all, [](const TensorVerdict& verdict) {
        return verdict.delta.key.role == Role::loss &&
               verdict.difference_class >= DifferenceClass::rounding;
      });
    }
    if (!outputs.empty()) {
      result.findings.push_back(forward_finding(outputs, divergence, result.grads));
    } else if (!faults.empty()) {
      add_backward_findings(
          faults, first_divergence(evidence.edges(/*backward=*/true, rename, blocks)), result);
    }
  }
  if (!result.findings.empty()) return;
  result.reason = why_inconclusive(all);
  result.status = result.reason.empty() ? Status::pass : Status::inconclusive;
  if (result.status != Status::pass) return;
  result.cleared = worst == DifferenceClass::equal      ? "equal bits"
                   : worst == DifferenceClass::vanishes ? "vanishes in float64"
                                                        : "within the reference's own rounding";
}

void list_one_sided(const std::vector<std::string>& names, bool in_port, const Evaluation* run,
                    const std::vector<std::string>& others, CaseResult& result) {
  std::vector<std::string> training;
  std::vector<std::string> idle;
  for (const std::string& name : names) {
    const Snapshot* gradient = run == nullptr ? nullptr : named(run->gradients, name);
    (gradient == nullptr || gradient->present ? training : idle).push_back(name);
  }
  const char* side = in_port ? "port" : "reference";
  if (!idle.empty()) {
    result.notes.push_back(fmt::format(
        "only the {} has these parameters, which get no gradient: {}", side, join(idle, ", ")));
  }
  if (training.empty()) return;
  Finding finding{.kind = in_port ? Kind::wrong_grad : Kind::missing_grad,
                  .message = fmt::format("only the {} has {}: {}", side,
                                         counted(training.size(), "parameter"), some_of(training)),
                  .module = parent_of(training.front()),
                  .tensors = training};
  if (in_port && !others.empty()) {
    finding.evidence.push_back(fmt::format("If {} is the reference's {}, say so with --rename.",
                                           training.front(), nearest(training.front(), others)));
  }
  result.findings.push_back(std::move(finding));
}

}  // namespace gradparity::port
