#include "reports/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "reports/ansi_style.h"
#include "reports/mode_pattern.h"
#include "reports/summary.h"
#include "reports/text.h"

namespace gradparity {
namespace {

/// The same case in the old run and in the new one; null where a run lacks it.
using Pair = std::array<const CaseResult*, 2>;
/// A suite may run one subject in one mode twice. The number tells those apart.
using Pairs = std::map<std::pair<Mode, int>, Pair>;

void collect(std::map<std::string, Pairs>& subjects, const Report& report, size_t side) {
  for (const ModelResult& model : report.models) {
    Pairs& pairs = subjects[model.subject];
    for (const CaseResult& result : model.cases) {
      int repeat = 0;
      while (pairs[{result.mode, repeat}][side] != nullptr) ++repeat;
      pairs[{result.mode, repeat}][side] = &result;
    }
  }
}

/// Pairs an `as-configured` case that one run lacks with that run's case of the same variant.
void pair_as_configured(Pairs& pairs) {
  for (auto& [key, pair] : pairs) {
    if ((pair[0] == nullptr) == (pair[1] == nullptr)) continue;
    const size_t absent = pair[0] == nullptr ? 0 : 1;
    for (const Mode& mode : explicit_variant_modes(*pair[1 - absent])) {
      const auto other = pairs.find({mode, key.second});
      if (other == pairs.end() || other->second[1 - absent] != nullptr) continue;
      pair[absent] = other->second[absent];
      pairs.erase(other);
      break;
    }
  }
}

bool has(const CaseResult* result, Status status) {
  return result != nullptr && result->status == status;
}
bool was_judged(const CaseResult* result) { return result != nullptr && judged(*result); }

std::string describe_status(const CaseResult* result) {
  if (result == nullptr) return "not run";
  if (result->status != Status::fail) return std::string(name(result->status));
  return fmt::format("fail ({})", findings_list(*result));
}

Shift shift_of(const CaseResult* before, const CaseResult* after) {
  if (after == nullptr) return Shift::removed;
  if (after->status == Status::fail) {
    return has(before, Status::fail) ? Shift::changed_cause : Shift::broke;
  }
  if (after->status == Status::pass && has(before, Status::fail)) return Shift::fixed;
  if (was_judged(before)) return Shift::lost;
  const bool was_skipped = before == nullptr || before->status == Status::unsupported;
  if (was_skipped && after->status < Status::pass) return Shift::lost;
  return before == nullptr ? Shift::added : Shift::other;
}

void add_changes(Diff& all, const std::string& subject, const Pairs& pairs) {
  std::set<Mode> among;
  std::map<std::pair<std::string, std::string>, std::vector<Pair>> groups;
  for (const auto& [key, pair] : pairs) {
    among.insert(key.first);
    all.compared += was_judged(pair[0]) && was_judged(pair[1]) ? 1 : 0;
    const std::pair words{describe_status(pair[0]), describe_status(pair[1])};
    if (words.first != words.second) groups[words].push_back(pair);
  }
  for (const auto& [words, group] : groups) {
    std::set<Mode> modes;
    for (const auto& [before, after] : group) modes.insert((after ? after : before)->mode);
    const auto [before, after] = group.front();
    CaseChange change{shift_of(before, after),      subject,     words.first, words.second,
                      describe_modes(modes, among), group.size()};
    if (change.shift <= Shift::lost) {
      change.detail = after->findings.empty() ? after->reason : after->findings.front().message;
      change.reproduce = after->reproduce;
    }
    all.changes.push_back(std::move(change));
  }
}

struct Heading {
  std::string_view words;
  Status status;
};
/// In the order of Shift.
constexpr std::array<Heading, 7> kHeadings{{{"broke", Status::fail},
                                            {"changed cause", Status::fail},
                                            {"not judged now", Status::inconclusive},
                                            {"fixed", Status::pass},
                                            {"changed status", Status::unsupported},
                                            {"only in the new run", Status::unsupported},
                                            {"only in the old run", Status::unsupported}}};

std::string change_text(const CaseChange& change, const AnsiStyle& style) {
  std::string out = fmt::format("  {}: {} -> {}\n", style.bold(one_line(change.subject)),
                                change.before, change.after);
  out += paragraph("    in ", counted(change.cases, "case") + ": " + change.modes);
  out += paragraph("    ", one_line(change.detail, 300));
  return out + reproduce_line(change.reproduce, "    ");
}

}  // namespace

std::vector<EnvironmentChange> environment_changes(const Report& before, const Report& after) {
  std::map<std::string, EnvironmentChange> all;
  for (const auto& [key, value] : after.environment) all[key] = {key, "absent", value};
  for (const auto& [key, value] : before.environment) {
    all.try_emplace(key, EnvironmentChange{key, "", "absent"}).first->second.before = value;
  }
  std::vector<EnvironmentChange> changes;
  for (const auto& [key, change] : all) {
    if (change.before != change.after) changes.push_back(change);
  }
  return changes;
}

Diff diff(const Report& before, const Report& after) {
  std::map<std::string, Pairs> subjects;
  collect(subjects, before, 0);
  collect(subjects, after, 1);
  Diff all{.environment = environment_changes(before, after)};
  for (auto& [subject, pairs] : subjects) {
    pair_as_configured(pairs);
    add_changes(all, subject, pairs);
  }
  std::ranges::stable_sort(all.changes, {}, &CaseChange::shift);
  return all;
}

std::string diff_text(const Diff& changes, bool colour) {
  const AnsiStyle style{colour};
  std::string out;
  for (const auto& [key, before, after] : changes.environment) {
    out += one_line(fmt::format("{}: {} -> {}", key, before, after)) + '\n';
  }
  std::map<Shift, size_t> counts;
  for (const CaseChange& change : changes.changes) {
    if (!counts.contains(change.shift)) {
      const Heading& heading = kHeadings.at(static_cast<size_t>(change.shift));
      out += (out.empty() ? "" : "\n") + style(heading.status, heading.words) + '\n';
    }
    counts[change.shift] += change.cases;
    out += change_text(change, style);
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [shift, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, kHeadings.at(static_cast<size_t>(shift)).words));
  }
  return fmt::format("{}{}{} judged in both runs; {}\n", out, out.empty() ? "" : "\n",
                     counted(changes.compared, "case"),
                     parts.empty() ? "no result changed" : join(parts, ", "));
}

int exit_status(const Diff& changes) {
  const Shift first = changes.changes.empty() ? Shift::other : changes.changes.front().shift;
  if (first <= Shift::changed_cause) return 1;
  return first == Shift::lost || changes.compared == 0 ? 3 : 0;
}

}  // namespace gradparity
