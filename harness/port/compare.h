#pragma once

#include "port/evidence.h"

namespace gradparity::port {

/// Checks that `port` trains like `reference`, whose survey is `original`: with the reference's
/// weights and first batch, its outputs and gradients must be the same but for rounding. The result
/// has no subject yet, and one case. With `loaded`, the port has read the same weights itself.
/// Throws UsageError for rules that do not fit the names.
ModelResult compare_port(const Side& port, const Side& reference, Evaluation original,
                         const Renames& rename, bool loaded = false);

}  // namespace gradparity::port
