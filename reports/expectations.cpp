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

Outcomes outcomes(const CaseResult& result) {
  if (result.status == Status::error || result.status == Status::inconclusive)
    return {{result.status}};
  Outcomes found;
  if (result.status != Status::fail) return found;
  for (const Cause cause : causes(result)) {
    const std::vector<Kind> kinds = kinds_with(result, cause);
    found.insert({Status::fail, cause, {kinds.begin(), kinds.end()}});
  }
  return found;
}

bool allows(const Outcome& expected, const Outcome& found) {
  return expected.status == found.status && expected.cause == found.cause &&
         (expected.kinds.empty() || expected.kinds == found.kinds);
}

/// What a run found in one mode of one subject. A suite may run that twice, as with two seeds, and
/// an entry holds if either run confirms it.
struct Seen {
  Outcomes found;
  bool judged = false;

  bool refutes(const Outcome& outcome) const {
    const auto allowed = [&](const Outcome& observed) { return allows(outcome, observed); };
    if (std::ranges::any_of(found, allowed)) return false;
    return judged || (outcome.status != Status::fail && !found.empty());
  }
};

/// What a run found for one subject.
struct SeenSubject {
  std::map<Mode, Seen> by_mode;
  std::map<Mode, Mode> as_configured;  ///< Keyed by the explicit variants that each such case ran.

  /// The mode of the case that an entry means by `mode`. An entry with no kinds may be older than
  /// `as-configured`, so where the run has no case of its variant, it means the one that ran it.
  Mode meant_by(const Known& entry, const Mode& mode) const {
    const bool stands_in =
        entry.outcome.kinds.empty() && !by_mode.contains(mode) && as_configured.contains(mode);
    return stands_in ? as_configured.at(mode) : mode;
  }
};

std::map<std::string, SeenSubject> seen_in(const Report& report) {
  std::map<std::string, SeenSubject> all;
  for (const ModelResult& model : report.models) {
    SeenSubject& subject = all[normal(model.subject)];
    for (const CaseResult& result : model.cases) {
      subject.by_mode[result.mode].found.merge(outcomes(result));
      subject.by_mode[result.mode].judged |= judged(result);
      for (const Mode& mode : explicit_variant_modes(result))
        subject.as_configured[mode] = result.mode;
    }
  }
  return all;
}

void mark(CaseResult& result, const Outcomes& expected, const Seen& seen) {
  std::set<Cause> expected_causes;
  bool refuted = false;
  bool failure_gone = false;
  for (const Outcome& outcome : expected) {
    refuted |= seen.refutes(outcome);
    if (outcome.status != Status::fail) continue;
    expected_causes.insert(outcome.cause);
    failure_gone |= seen.refutes(outcome);
  }
  result.expected_causes.assign(expected_causes.begin(), expected_causes.end());
  const bool listed = std::ranges::all_of(outcomes(result), [&](const Outcome& found) {
    return std::ranges::any_of(expected,
                               [&](const Outcome& entry) { return allows(entry, found); });
  });
  result.expectation = Expectation::none;
  if (result.status == Status::pass) {
    if (refuted && seen.found.empty()) result.expectation = Expectation::unexpected_pass;
  } else if (listed && !failure_gone && result.status != Status::unsupported) {
    result.expectation = Expectation::known;
  } else if (result.status == Status::fail && expected_causes.empty()) {
    result.expectation = Expectation::new_failure;
  } else if (result.status == Status::fail) {
    result.expectation = result.expected_causes == causes(result) ? Expectation::changed_kinds
                                                                  : Expectation::changed_cause;
  }
}

/// The entry without the modes that the run refutes. Where it names no kinds and the run shows
/// them, entries with those kinds follow it and take over its modes and its note.
std::vector<Known> revised(const Known& entry, const SeenSubject& seen) {
  std::vector<Known> entries{entry};
  for (const Mode& listed : entry.modes) {
    const auto there = seen.by_mode.find(seen.meant_by(entry, listed));
    if (there == seen.by_mode.end()) continue;
    if (there->second.refutes(entry.outcome)) entries.front().modes.erase(listed);
    for (const Outcome& found : there->second.found) {
      if (found == entry.outcome || !allows(entry.outcome, found)) continue;
      entries.front().modes.erase(listed);
      auto exact = std::ranges::find(entries, found, &Known::outcome);
      if (exact == entries.end())
        exact = entries.insert(exact, {entry.subject, found, {}, entry.note});
      exact->modes.insert(there->first);
    }
  }
  return entries;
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
  auto seen = seen_in(report);
  std::map<std::string, std::map<Mode, Outcomes>> expected;
  for (const Known& entry : expectations.known) {
    const std::string subject = normal(entry.subject);
    for (const Mode& mode : entry.modes) {
      expected[subject][seen[subject].meant_by(entry, mode)].insert(entry.outcome);
    }
  }
  for (ModelResult& model : report.models) {
    const std::string subject = normal(model.subject);
    for (CaseResult& result : model.cases) {
      mark(result, expected[subject][result.mode], seen.at(subject).by_mode.at(result.mode));
    }
  }
}

Expectations updated(Expectations expectations, const Report& report) {
  auto seen = seen_in(report);
  for (const Known& entry : std::exchange(expectations.known, {})) {
    std::ranges::move(revised(entry, seen[normal(entry.subject)]),
                      std::back_inserter(expectations.known));
  }
  for (const auto& [subject, there] : seen) {
    std::map<Outcome, std::set<Mode>> found;
    for (const auto& [mode, result] : there.by_mode) {
      for (const Outcome& outcome : result.found) found[outcome].insert(mode);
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
