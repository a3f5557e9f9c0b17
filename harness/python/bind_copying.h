#pragma once

#include <nanobind/nanobind.h>

namespace gradparity {

/// The inner loop of gradparity.subjects.copying.
void bind_copying(nanobind::module_& module);

}  // namespace gradparity
