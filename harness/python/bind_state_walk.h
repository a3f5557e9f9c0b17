#pragma once

#include <nanobind/nanobind.h>

namespace gradparity {

/// The base class of gradparity.probes.state_walk.StateWalk.
void bind_state_walk(nanobind::module_& module);

}  // namespace gradparity
