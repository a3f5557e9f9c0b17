#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "reports/result.h"

namespace gradparity {

inline constexpr int kExpectationsSchema = 2;

/// What a case can be known for: failing with one cause, or ending in `error` or `inconclusive`.
struct Outcome {
  Status status = Status::fail;
  Cause cause = Cause::unknown;  ///< For `fail` alone.
  /// The kinds of the findings with that cause. An entry that gives none allows any.
  std::set<Kind> kinds;

  auto operator<=>(const Outcome&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// One entry of an expectations file.
struct Known {
  std::string subject;
  Outcome outcome;
  std::set<Mode> modes;
  std::string note;
  std::vector<std::string> comments;  ///< Those above and inside it, which an update keeps.

  bool operator==(const Known&) const = default;
};

struct Expectations {
  std::vector<Known> known;
  std::vector<std::string> comments;  ///< Those that belong to no entry.

  bool operator==(const Expectations&) const = default;
};

/// Reads a file as schemas/expectations.schema.json describes it. Throws UsageError.
Expectations read_expectations(const std::filesystem::path& path);

/// The same, but a file that is absent or empty has no entries: what an update starts from.
Expectations read_expectations_if_any(const std::filesystem::path& path);

/// Marks each case as known, a new failure, changed, or an unexpected pass, in place of any
/// earlier marks. exit_status and the writers go by these.
void apply(const Expectations& expectations, Report& report);

/// The expectations that match `report` exactly. Entries for cases that the report does not hold,
/// or could not judge, are kept; so are notes and comments.
Expectations updated(Expectations expectations, const Report& report);

/// Makes or rewrites the file with `updated`, and says whether it changed. Throws UsageError.
bool update_expectations(const std::filesystem::path& path, const Report& report);

}  // namespace gradparity
