#pragma once

/// Marks a function that both the CPU kernel and the CUDA kernel call.
#ifdef __CUDACC__
#define GRADPARITY_SHARED __host__ __device__ inline
#else
#define GRADPARITY_SHARED inline
#endif
