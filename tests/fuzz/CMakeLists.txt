# The parsers under test, with their entry functions. The ordinary build replays the seeds.
add_library(fuzz_targets STATIC targets.cpp text.cpp binary.cpp)
target_compile_definitions(fuzz_targets PRIVATE GRADPARITY_SOURCE="${PROJECT_SOURCE_DIR}")
# The zoo needs LibTorch, and its reader of safetensors does not.
target_sources(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/models/zoo/safetensors.cpp)
target_include_directories(fuzz_targets PUBLIC . ${PROJECT_SOURCE_DIR}/models)

option(GRADPARITY_FUZZ "Link the fuzz targets with libFuzzer, as tests/fuzz/run does" OFF)
if(NOT GRADPARITY_FUZZ)
  target_compile_options(fuzz_targets PRIVATE -O0)
  target_link_libraries(fuzz_targets PUBLIC gp_schedule)
  return()
endif()

# Sanitizers make compiling slow, so of the larger parts only the parsers are built.
set(parsers
  harness/schedule/channel harness/schedule/messages reports/expectations reports/expectations_file
  reports/files reports/mode_pattern reports/report_json reports/result reports/text)
list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")
add_executable(fuzz driver.cpp ${parsers})
foreach(target fuzz fuzz_targets)
  target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:gp_schedule,INCLUDE_DIRECTORIES>)
endforeach()
target_link_libraries(fuzz_targets PUBLIC gp_cases)
target_link_libraries(fuzz PRIVATE fuzz_targets)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
