#pragma once

// What differs between the CPU and a GPU. It goes through torch's device-neutral interfaces, so the
// host is built without the CUDA Toolkit and loads CUDA's libraries only when they are asked for.

#include <ATen/ATen.h>

#include <optional>

#include "recording/host.h"

namespace gradparity::native {

/// Loads torch's CUDA libraries without starting a GPU. Throws UsageError if there is none.
void load_cuda();

/// The device of this rank, started and set to repeat its results. Call it after the last fork.
at::Device start_device(Device kind, const Rank& rank);

/// The default generators of the CPU and of `device`.
std::vector<at::Generator> default_generators(at::Device device);

/// What the device's allocator has given out. Nothing on the CPU, where the engine counts.
std::optional<int64_t> allocated_bytes(at::Device device);

/// The most that it has given out since the last reset. Both do nothing on the CPU.
void reset_peak_bytes(at::Device device);
int64_t peak_bytes(at::Device device);

/// What that allocator has given out for these tensors.
int64_t allocated_for(const std::vector<at::Tensor>& tensors);

}  // namespace gradparity::native
