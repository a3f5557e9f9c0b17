#pragma once

#include "cases/request.h"
#include "command/runner.h"
#include "reports/result.h"

namespace gradparity {

/// Judges a training command as it is configured. The result has one case.
ModelResult check_command(CommandRunner& runner, const Options& options);

}  // namespace gradparity
