#pragma once

#include <string>
#include <string_view>

#include "reports/result.h"

namespace gradparity {

/// report.md: the totals, a table of the models, and the details of each. In a run of many models
/// only those that need attention get details, and the page stays under the 1 MiB that GitHub takes
/// as a job summary.
std::string markdown_report(const Report& report);

/// Users' text on one line, with nothing in it that Markdown, HTML or a table would act on.
std::string markdown_text(std::string_view text);

/// A table of the library versions, the device and the seed.
std::string markdown_environment(const Report& report);

}  // namespace gradparity
