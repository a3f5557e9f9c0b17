#pragma once

#include <string>
#include <vector>

#include "cases/matrix.h"
#include "cases/request.h"

namespace gradparity {

/// The requests for a subject that is no suite. A known failure or a DeepSpeed config supplies the
/// axes that the user left out. Throws UsageError.
std::vector<Request> requests_for(const std::string& subject, const Axes& axes,
                                  const Options& options);

}  // namespace gradparity
