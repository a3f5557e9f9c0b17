#pragma once

#include <map>
#include <string>

#include "reports/result.h"

namespace gradparity {

/// How many have each status. A status that none has is absent.
using StatusCounts = std::map<Status, size_t>;

StatusCounts count_cases(const ModelResult& model);
StatusCounts count_cases(const Report& report);
StatusCounts count_models(const Report& report);

size_t total(const StatusCounts& status_counts);

/// "10 fail, 30 pass"
std::string describe_counts(const StatusCounts& status_counts);

/// "2 models, 80 cases: 10 fail, 70 pass", then the counts of known and unexpected results, and
/// which shard it is.
std::string totals_line(const Report& report);

/// The meaning of exit_status in a few words, which start with "PASS", "FAIL" or "INCOMPLETE".
std::string verdict_line(const Report& report);

}  // namespace gradparity
