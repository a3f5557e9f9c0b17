#pragma once

// What differs between the CPU and a GPU. It goes through torch's device-neutral interfaces, so the
// host is built without the CUDA Toolkit and loads CUDA's libraries only when they are asked for.

#include <ATen/ATen.h>

#include "recording/host.h"

namespace gradparity::native {

/// Loads torch's CUDA libraries without starting a GPU. Throws UsageError if there is none.
void load_cuda();

/// The device of this rank, started. Call it after the last fork.
at::Device start_device(Device kind, const Rank& rank);

/// See Trial::warn_only. It does nothing on the CPU.
void make_deterministic(at::Device device, bool warn_only);

/// The default generators of the CPU and of `device`.
std::vector<at::Generator> default_generators(at::Device device);

}  // namespace gradparity::native
