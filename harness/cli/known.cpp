#include "known.h"

#include <fmt/core.h>

#include <algorithm>

#include "cases/known.h"

namespace gradparity::cli {
namespace {

/// Whether the case shows the recorded fault and cause, with a verified remedy.
bool as_recorded(const CaseResult& result, const Record& record) {
  const auto shows = [&](const Finding& finding) {
    return finding.message.find(record.symptom) != std::string::npos;
  };
  const auto is_fixed = [&](const Finding& finding) {
    return finding.cause == record.cause && finding.remedy && finding.remedy->verified;
  };
  return std::ranges::any_of(result.findings, shows) &&
         std::ranges::all_of(result.findings, is_fixed);
}

void mark(CaseResult& result, const Record& record, bool holds) {
  if (!record.cause || !judged(result)) return;
  // On other versions of the libraries, the fault may have been fixed.
  if (result.status == Status::pass && !holds) return;
  result.expected_causes = {*record.cause};
  result.expectation = result.status == Status::pass ? Expectation::unexpected_pass
                       : as_recorded(result, record) ? Expectation::known
                                                     : Expectation::changed_cause;
}

}  // namespace

void mark_known_failures(Report& report) {
  for (const KnownFailure& known : known_failures()) {
    const bool holds = holds_on(known, report.environment);
    const std::string note =
        fmt::format("{}: recorded with {}{}", known.title, describe_versions(known),
                    holds ? "" : ", which this environment does not have");
    for (ModelResult& model : report.models) {
      if (model.subject != "case:" + known.name) continue;
      if (!std::ranges::contains(model.notes, note)) model.notes.push_back(note);
      for (CaseResult& result : model.cases) {
        if (const Record* record = record_of(known, result.mode)) mark(result, *record, holds);
      }
    }
  }
}

}  // namespace gradparity::cli
