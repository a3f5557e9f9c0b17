#pragma once

#include <string>

#include "reports/result.h"

namespace gradparity {

/// A test suite for each model and a test for each case. A fail or an unexpected pass is a failure;
/// error and inconclusive are errors; unsupported and known results are skipped. A run that judged
/// nothing gets an error of its own, so that it never shows as green.
std::string junit_xml(const Report& report);

}  // namespace gradparity
