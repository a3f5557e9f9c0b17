#include "reports/result.h"

#include <algorithm>
#include <set>

namespace gradparity {

Status status(const ModelResult& model) {
  Status first = Status::unsupported;
  for (const CaseResult& one : model.cases) first = std::min(first, one.status);
  return first;
}

bool judged(const CaseResult& one) {
  return one.status == Status::pass || one.status == Status::fail;
}

std::vector<Cause> causes(const CaseResult& one) {
  std::set<Cause> found;
  for (const Finding& finding : one.findings) found.insert(finding.cause);
  if (found.empty() && one.status == Status::fail) found.insert(Cause::unknown);
  return {found.begin(), found.end()};
}

std::vector<Cause> causes(const ModelResult& model) {
  std::set<Cause> found;
  for (const CaseResult& one : model.cases) {
    for (const Cause cause : causes(one)) found.insert(cause);
  }
  return {found.begin(), found.end()};
}

std::vector<Kind> kinds_with(const CaseResult& one, Cause cause) {
  std::set<Kind> found;
  for (const Finding& finding : one.findings) {
    if (finding.cause == cause) found.insert(finding.kind);
  }
  return {found.begin(), found.end()};
}

std::vector<Mode> flavoured_modes(const CaseResult& one) {
  std::vector<Mode> modes;
  if (one.mode.checkpoint != Checkpoint::as_configured) return modes;
  for (const Checkpoint flavour : {Checkpoint::reentrant, Checkpoint::non_reentrant}) {
    if (one.flavours.empty() || std::ranges::count(one.flavours, flavour) > 0) {
      modes.push_back(with_checkpoint(one.mode, flavour));
    }
  }
  return modes;
}

Status counts_as(const CaseResult& one) {
  if (one.expectation == Expectation::unexpected_pass) return Status::fail;
  if (one.expectation != Expectation::known) return one.status;
  return one.status == Status::fail ? Status::pass : Status::unsupported;
}

Status counts_as(const ModelResult& model) {
  Status first = Status::unsupported;
  for (const CaseResult& one : model.cases) first = std::min(first, counts_as(one));
  return first;
}

int exit_status(const Report& report) {
  Status first = Status::unsupported;
  for (const ModelResult& model : report.models) first = std::min(first, counts_as(model));
  if (first == Status::fail) return 1;
  return first == Status::pass ? 0 : 3;
}

}  // namespace gradparity
