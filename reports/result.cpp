#include "reports/result.h"

#include <algorithm>
#include <set>

namespace gradparity {

Status status(const ModelResult& model) {
  Status first = Status::unsupported;
  for (const CaseResult& result : model.cases) first = std::min(first, result.status);
  return first;
}

bool is_taken_over(const ModelResult& model) {
  return std::ranges::any_of(model.cases, &CaseResult::taken_over);
}

bool judged(const CaseResult& result) {
  return result.status == Status::pass || result.status == Status::fail;
}

std::vector<Cause> causes(const CaseResult& result) {
  std::set<Cause> found;
  for (const Finding& finding : result.findings) found.insert(finding.cause);
  if (found.empty() && result.status == Status::fail) found.insert(Cause::unknown);
  return {found.begin(), found.end()};
}

std::vector<Cause> causes(const ModelResult& model) {
  std::set<Cause> found;
  for (const CaseResult& result : model.cases) {
    for (const Cause cause : causes(result)) found.insert(cause);
  }
  return {found.begin(), found.end()};
}

std::vector<Kind> kinds_with(const CaseResult& result, Cause cause) {
  std::set<Kind> found;
  for (const Finding& finding : result.findings) {
    if (finding.cause == cause) found.insert(finding.kind);
  }
  return {found.begin(), found.end()};
}

std::vector<Mode> explicit_variant_modes(const CaseResult& result) {
  std::vector<Mode> modes;
  if (result.mode.checkpoint != Checkpoint::as_configured) return modes;
  for (const Checkpoint flavour : {Checkpoint::reentrant, Checkpoint::non_reentrant}) {
    if (result.flavours.empty() || std::ranges::contains(result.flavours, flavour)) {
      modes.push_back(with_checkpoint(result.mode, flavour));
    }
  }
  return modes;
}

Status counts_as(const CaseResult& result) {
  if (result.expectation == Expectation::unexpected_pass) return Status::fail;
  if (result.expectation != Expectation::known) return result.status;
  return result.status == Status::fail ? Status::pass : Status::unsupported;
}

Status counts_as(const ModelResult& model) {
  Status first = Status::unsupported;
  for (const CaseResult& result : model.cases) first = std::min(first, counts_as(result));
  return first;
}

int exit_status(const Report& report) {
  Status first = Status::unsupported;
  for (const ModelResult& model : report.models) first = std::min(first, counts_as(model));
  if (first == Status::fail) return 1;
  return first == Status::pass ? 0 : 3;
}

}  // namespace gradparity
