#pragma once

#include <filesystem>
#include <string>

#include "reports/result.h"

namespace gradparity {

// Users' control characters and escape sequences never come through any of these.

/// For each model its grid of modes and each failure, reason and note once; then the totals. In a
/// run of many models, one that passes takes a line. Ends in a newline.
std::string terminal_summary(const Report& report, bool colour,
                             const std::filesystem::path& folder = {});

/// One plain line for CI logs, without a newline.
std::string case_line(const std::string& subject, const CaseResult& result);

/// The findings or the reason of one case as plain text, with the command that reproduces it. The
/// first line can stand alone. No newline at the end.
std::string describe(const CaseResult& result);

}  // namespace gradparity
