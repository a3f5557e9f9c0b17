# Shared, so that gradparity-native and a plug-in have one registry of subjects.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(gradparity_harness SHARED ${sources})
add_library(gradparity::harness ALIAS gradparity_harness)
set_target_properties(gradparity_harness PROPERTIES EXPORT_NAME harness SOVERSION ${PROJECT_VERSION})
gradparity_compile_together(gradparity_harness)
set_source_files_properties(check.cpp exchange.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(gradparity_harness PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_property(SOURCE check.cpp PROPERTY COMPILE_DEFINITIONS GRADPARITY_BUILT_PROGRAM="${GRADPARITY_PACKAGE}/bin/gradparity")
target_compile_options(gradparity_harness PRIVATE -O0 -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(gradparity_harness
  PUBLIC gradparity::checkpoint PRIVATE gp_schedule gp_zoo ${CMAKE_DL_LIBS})
# The engine's names must not meet those of a user's program.
target_link_options(gradparity_harness PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

add_executable(gradparity-native main.cpp)
target_link_libraries(gradparity-native PRIVATE gradparity_harness)
set_target_properties(gradparity-native PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${GRADPARITY_PACKAGE}/bin)
