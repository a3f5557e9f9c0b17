#pragma once

// GRADPARITY_SHARED marks a function that compiles for both the CPU and the GPU.
#ifdef __CUDACC__
#define GRADPARITY_SHARED __host__ __device__ __forceinline__
#else
#define GRADPARITY_SHARED inline
#endif

// A GPU keeps an array in registers only if the loop over it is unrolled.
#ifdef __CUDA_ARCH__
#define GRADPARITY_UNROLL _Pragma("unroll")
#else
#define GRADPARITY_UNROLL
#endif
