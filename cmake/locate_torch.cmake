# Sets GRADPARITY_TORCH_DIR, unless it is given, to the torch that Python_EXECUTABLE has installed,
# without importing it. The parts that need LibTorch are built by default if that is recent enough.
if(NOT GRADPARITY_TORCH_DIR)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE GRADPARITY_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

set(PACKAGE_VERSION 0)
include("${GRADPARITY_TORCH_DIR}/share/cmake/Torch/TorchConfigVersion.cmake" OPTIONAL)
set(has_libtorch OFF)
if(PACKAGE_VERSION VERSION_GREATER_EQUAL 2.11 AND NOT SKBUILD)
  set(has_libtorch ON)
endif()
option(GRADPARITY_LIBTORCH "Build the parts that need LibTorch 2.11 or later" ${has_libtorch})
