#pragma once

#include <nanobind/nanobind.h>

#include "recording/host.h"

namespace gradparity {

/// What the adapters for DeepSpeed ask the engine for.
void bind_deepspeed(nanobind::module_& module);

/// Connects to torchrun's store, through gradparity.modes.torchrun.
std::unique_ptr<Store> torchrun_store();

}  // namespace gradparity
