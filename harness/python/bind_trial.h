#pragma once

#include <nanobind/nanobind.h>

namespace gradparity {

/// Adds read-only views of Trial, Options and Rank, and the constants that both hosts share.
void bind_trial(nanobind::module_& module);

}  // namespace gradparity
