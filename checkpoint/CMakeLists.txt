# Shared, so that a program and its plug-ins have one engine hook and one set of observers.
add_library(gradparity_checkpoint SHARED
  checkpoint.cpp non_reentrant.cpp replay.cpp torch_internals.cpp)
add_library(gradparity::checkpoint ALIAS gradparity_checkpoint)
set_target_properties(gradparity_checkpoint PROPERTIES
  EXPORT_NAME checkpoint SOVERSION ${PROJECT_VERSION})
gradparity_compile_together(gradparity_checkpoint)
target_include_directories(gradparity_checkpoint PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(gradparity_checkpoint PUBLIC cxx_std_23)
target_compile_options(gradparity_checkpoint PRIVATE -O1 -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(gradparity_checkpoint PUBLIC gradparity::libtorch)

option(GRADPARITY_SANITIZE "Build the checkpoint library and its users with ASan and UBSan" OFF)
if(GRADPARITY_SANITIZE)
  target_compile_options(gradparity_checkpoint PUBLIC
    -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(gradparity_checkpoint PUBLIC -fsanitize=address,undefined)
endif()
