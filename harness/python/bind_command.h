#pragma once

#include <nanobind/nanobind.h>

namespace gradparity {

/// Adds the class CommandLink.
void bind_command(nanobind::module_& module);

}  // namespace gradparity
