#pragma once

#include <span>
#include <vector>

#include "kernels/compare.h"

struct CUstream_st;  // cudaStream_t points to this, so callers need no CUDA header.

namespace gradparity {

/// `compare` for tensors on the current CUDA device: one launch on `stream`, which it then waits
/// for. Norms may differ from the CPU's by rounding; all other fields are equal. Throws
/// std::invalid_argument as `compare` does or if a tensor is elsewhere, and std::runtime_error if
/// CUDA fails. Link gp_kernels_cuda, which exists only where nvcc was found.
std::vector<Difference> compare_cuda(std::span<const TensorPair> pairs, CUstream_st* stream);

}  // namespace gradparity
