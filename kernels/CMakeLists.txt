find_package(Threads REQUIRED)
find_package(hwy REQUIRED)

gradparity_part(kernels PRIVATE Threads::Threads hwy::hwy)
