#pragma once

#include <nanobind/nanobind.h>

namespace gradparity {

/// Adds the class Recorder, and the function `fingerprint`.
void bind_recorder(nanobind::module_& module);

}  // namespace gradparity
