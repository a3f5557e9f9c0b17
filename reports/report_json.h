#pragma once

#include <string>
#include <string_view>

#include "reports/result.h"

namespace gradparity {

class Json;

inline constexpr int kReportSchema = 1;

/// report.json, as schemas/report.schema.json describes it. Bytes that are not UTF-8 become U+FFFD.
std::string to_json(const Report& report);

/// The same with one model and no shard: the file of that model.
std::string to_json(const Report& report, const ModelResult& model);

/// Throws UsageError with the place and the cause, also for a newer schema. Keys that it does not
/// know are skipped, since later releases may add some within one schema.
Report report_from_json(std::string_view text);
Report report_from_json(const Json& document);

}  // namespace gradparity
