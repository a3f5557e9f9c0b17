#pragma once

#include <map>
#include <string>

#include "reports/result.h"

namespace gradparity {

/// How many have each status. A status that none has is absent.
using Tally = std::map<Status, size_t>;

Tally tally_cases(const ModelResult& model);
Tally tally_cases(const Report& report);
Tally tally_models(const Report& report);

size_t total(const Tally& tally);

/// "10 fail, 30 pass"
std::string say(const Tally& tally);

/// "2 models, 80 cases: 10 fail, 70 pass", then the counts of known and unexpected results, and
/// which shard it is.
std::string totals_line(const Report& report);

/// The meaning of exit_status in a few words, which start with "PASS", "FAIL" or "INCOMPLETE".
std::string verdict_line(const Report& report);

}  // namespace gradparity
