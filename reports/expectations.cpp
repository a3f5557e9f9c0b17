#include "reports/expectations.h"

#include <algorithm>
#include <map>
#include <utility>

namespace gradparity {
namespace {

using Outcomes = std::set<Outcome>;

/// "./model.py" and "model.py" are one subject, and so are "folder/" and "folder".
std::string normal(const std::string& subject) {
  std::string path = std::filesystem::path(subject).lexically_normal();
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

Outcomes outcomes(const CaseResult& one) {
  if (one.status == Status::error || one.status == Status::inconclusive) return {{one.status}};
  Outcomes found;
  if (one.status != Status::fail) return found;
  for (const Cause cause : causes(one)) found.insert({Status::fail, cause});
  return found;
}

/// What a run found in one mode of one subject. A suite may run that twice, as with two seeds, and
/// an entry holds if either run bears it out.
struct Seen {
  Outcomes found;
  bool judged = false;

  bool refutes(const Outcome& outcome) const {
    if (found.contains(outcome)) return false;
    return judged || (outcome.status != Status::fail && !found.empty());
  }
};
using SeenByMode = std::map<Mode, Seen>;

std::map<std::string, SeenByMode> seen_in(const Report& report) {
  std::map<std::string, SeenByMode> all;
  for (const ModelResult& model : report.models) {
    SeenByMode& modes = all[normal(model.subject)];
    for (const CaseResult& one : model.cases) {
      modes[one.mode].found.merge(outcomes(one));
      modes[one.mode].judged |= judged(one);
    }
  }
  return all;
}

void mark(CaseResult& one, const Outcomes& expected, const Seen& seen) {
  one.expected_causes.clear();
  bool refuted = false;
  bool cause_gone = false;
  for (const Outcome& outcome : expected) {
    refuted |= seen.refutes(outcome);
    if (outcome.status != Status::fail) continue;
    one.expected_causes.push_back(outcome.cause);
    cause_gone |= seen.refutes(outcome);
  }
  const bool listed = std::ranges::includes(expected, outcomes(one));
  one.expectation = Expectation::none;
  if (one.status == Status::pass) {
    if (refuted && seen.found.empty()) one.expectation = Expectation::unexpected_pass;
  } else if (listed && !cause_gone && one.status != Status::unsupported) {
    one.expectation = Expectation::known;
  } else if (one.status == Status::fail) {
    one.expectation =
        one.expected_causes.empty() ? Expectation::new_failure : Expectation::changed_cause;
  }
}

/// Gives the modes that no entry covers to the first entry with this outcome, or to a new one.
void add(std::vector<Known>& known, Known found) {
  auto first = known.end();
  for (auto entry = known.begin(); entry != known.end(); ++entry) {
    if (entry->outcome != found.outcome || normal(entry->subject) != found.subject) continue;
    first = std::min(first, entry);
    for (const Mode& mode : entry->modes) found.modes.erase(mode);
  }
  if (first != known.end()) {
    first->modes.merge(found.modes);
  } else {
    known.push_back(std::move(found));
  }
}

}  // namespace

void apply(const Expectations& expectations, Report& report) {
  std::map<std::string, std::map<Mode, Outcomes>> expected;
  for (const Known& entry : expectations.known) {
    auto& modes = expected[normal(entry.subject)];
    for (const Mode& mode : entry.modes) modes[mode].insert(entry.outcome);
  }
  const auto seen = seen_in(report);
  for (ModelResult& model : report.models) {
    const std::string subject = normal(model.subject);
    for (CaseResult& one : model.cases) {
      mark(one, expected[subject][one.mode], seen.at(subject).at(one.mode));
    }
  }
}

Expectations updated(Expectations expectations, const Report& report) {
  const auto seen = seen_in(report);
  for (Known& entry : expectations.known) {
    const auto modes = seen.find(normal(entry.subject));
    if (modes == seen.end()) continue;
    for (const auto& [mode, there] : modes->second) {
      if (there.refutes(entry.outcome)) entry.modes.erase(mode);
    }
  }
  for (const auto& [subject, modes] : seen) {
    std::map<Outcome, std::set<Mode>> found;
    for (const auto& [mode, there] : modes) {
      for (const Outcome& outcome : there.found) found[outcome].insert(mode);
    }
    for (const auto& [outcome, where] : found) add(expectations.known, {subject, outcome, where});
  }
  // A comment may head several entries, so one whose entry goes passes to the next.
  std::vector<Known> kept;
  std::vector<std::string> comments;
  for (Known& entry : expectations.known) {
    comments.insert(comments.end(), entry.comments.begin(), entry.comments.end());
    if (entry.modes.empty()) continue;
    entry.comments = std::exchange(comments, {});
    kept.push_back(std::move(entry));
  }
  expectations.known = std::move(kept);
  expectations.comments.insert(expectations.comments.end(), comments.begin(), comments.end());
  return expectations;
}

}  // namespace gradparity
