cmake_minimum_required(VERSION 3.25)
project(gradparity VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

option(GRADPARITY_LIBTORCH "Build the parts that need LibTorch" OFF)
option(GRADPARITY_TESTS "Build the unit tests" ON)
option(GRADPARITY_BENCH "Build the benchmarks" OFF)

find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)

# The Python package as it is installed: the modules, the bound engine, and bin/gradparity.
set(GRADPARITY_PACKAGE ${CMAKE_BINARY_DIR}/package/gradparity)

include(cmake/cuda.cmake)
include(cmake/part.cmake)

add_subdirectory(cases)
add_subdirectory(kernels)
add_subdirectory(reports)
add_subdirectory(models)
if(GRADPARITY_LIBTORCH)
  include(cmake/libtorch.cmake)
  add_subdirectory(checkpoint)
endif()
add_subdirectory(harness)
if(GRADPARITY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(GRADPARITY_BENCH)
  add_subdirectory(bench)
endif()
