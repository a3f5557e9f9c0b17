#pragma once

#include "reports/result.h"

namespace gradparity::cli {

/// Marks each case of a known failure against its record, as expectations mark other cases.
void mark_known_failures(Report& report);

}  // namespace gradparity::cli
