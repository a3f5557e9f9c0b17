#pragma once

#include <string>

#include "reports/result.h"

namespace gradparity {

/// A page to publish: totals, versions, failing models by cause, and models that were not judged by
/// reason. It holds no times, commands or paths of files, so it changes only when results do.
std::string compatibility_markdown(const Report& report);

}  // namespace gradparity
