find_package(Threads REQUIRED)
find_package(hwy REQUIRED)

gradparity_part(kernels PRIVATE Threads::Threads hwy::hwy)

if(GRADPARITY_HAS_CUDA)
  add_library(gp_kernels_cuda STATIC cuda/compare.cu)
  target_compile_options(gp_kernels_cuda PRIVATE --expt-relaxed-constexpr -Xfatbin=-compress-all)
  target_link_libraries(gp_kernels_cuda PUBLIC gp_kernels CUDA::cudart_static)
endif()
