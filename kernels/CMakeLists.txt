find_package(Threads REQUIRED)

gradparity_part(kernels PRIVATE Threads::Threads)
