# gradparity_part(NAME [USES targets...] [PRIVATE targets...])
#
# Makes the static library gp_NAME from the sources of the calling folder. Its headers are included
# as "NAME/header.h", through a link that only the targets which use this one can see. That is how
# the build enforces which folder may use which.
function(gradparity_part name)
  cmake_parse_arguments(part "" "" "USES;PRIVATE" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  set(view ${CMAKE_BINARY_DIR}/view/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${name} SYMBOLIC)
  add_library(gp_${name} STATIC ${sources})
  target_include_directories(gp_${name} PUBLIC ${view})
  target_link_libraries(gp_${name} PUBLIC ${part_USES} PRIVATE ${part_PRIVATE})
  target_compile_options(gp_${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>)
endfunction()

# gradparity_compile_together(TARGET) makes one unit of the target's sources. LibTorch's headers
# take far longer to compile than the code that uses them.
function(gradparity_compile_together target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 VISIBILITY_INLINES_HIDDEN ON
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()

# gradparity_preloaded(NAME sources...) makes a library for LD_PRELOAD in the package's lib/. Users'
# processes load it, so it must bring no C++ runtime with it.
function(gradparity_preloaded name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE ${CMAKE_BINARY_DIR}/view/dependencies)
  target_compile_options(${name} PRIVATE -Wall -Wextra -fno-exceptions -fno-threadsafe-statics -U_FORTIFY_SOURCE)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX PREFIX lib
                        LINK_OPTIONS "-Wl,--as-needed" LIBRARY_OUTPUT_DIRECTORY ${GRADPARITY_PACKAGE}/lib)
endfunction()
