# Switches CUDA on where a working nvcc is found, and sets GRADPARITY_HAS_CUDA. CMake wants a
# language enabled above every folder that uses it, so the top-level file includes this one.
option(GRADPARITY_CUDA "Build the CUDA kernel where nvcc is found" ON)
set(GRADPARITY_HAS_CUDA OFF)

if(GRADPARITY_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    # Code for one architecture, and PTX that the driver compiles for later ones.
    set(CMAKE_CUDA_ARCHITECTURES 80)
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
      set(CMAKE_CUDA_STANDARD 20)
      if(CMAKE_VERSION VERSION_LESS 3.25.2)  # These do not know nvcc's flag for it.
        set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
        set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
      endif()
      find_package(CUDAToolkit REQUIRED)
      set(GRADPARITY_HAS_CUDA ON)
    else()
      message(STATUS "No CUDA kernel: C++20 needs nvcc 12")
    endif()
  endif()
endif()
