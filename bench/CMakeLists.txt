find_package(benchmark REQUIRED)

add_executable(kernels_bench kernels.cpp)
target_link_libraries(kernels_bench PRIVATE gp_kernels benchmark::benchmark_main)
