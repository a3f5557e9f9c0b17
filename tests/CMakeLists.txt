find_package(GTest REQUIRED)
include(GoogleTest)

# gradparity_unit_tests(NAME targets...) builds unit/NAME/*.cpp into the binary NAME_tests.
function(gradparity_unit_tests name)
  file(GLOB sources CONFIGURE_DEPENDS unit/${name}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_options(${name}_tests PRIVATE -O0)
  target_compile_definitions(${name}_tests PRIVATE GRADPARITY_SOURCE="${PROJECT_SOURCE_DIR}")
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST)
endfunction()

gradparity_unit_tests(cases gp_cases)
gradparity_unit_tests(engine gp_diagnosis)

gradparity_unit_tests(dependencies gp_dependencies)
gradparity_unit_tests(schedule gp_schedule)
gradparity_unit_tests(command gp_command)
target_compile_definitions(command_tests PRIVATE GRADPARITY_JOURNAL="$<TARGET_FILE:gradparity-journal>")
add_dependencies(command_tests gradparity-journal)
add_subdirectory(fuzz)
gradparity_unit_tests(fuzz fuzz_targets)

find_package(hwy REQUIRED)
gradparity_unit_tests(kernels gp_kernels hwy::hwy)
if(GRADPARITY_HAS_CUDA)
  target_sources(kernels_tests PRIVATE unit/kernels/cuda/gpu_test.cpp)
  target_link_libraries(kernels_tests PRIVATE gp_kernels_cuda)
endif()

find_package(pugixml REQUIRED)
gradparity_unit_tests(reports gp_reports pugixml::pugixml)

gradparity_unit_tests(models gp_models)

gradparity_unit_tests(port gp_port)

if(GRADPARITY_LIBTORCH)
  gradparity_unit_tests(checkpoint gradparity::checkpoint)
  gradparity_unit_tests(zoo gp_zoo)
  add_subdirectory(native)
endif()
