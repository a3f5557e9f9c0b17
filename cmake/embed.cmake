# gradparity_embed(TARGET HEADER NAMESPACE PATTERN) gives the target a header in which each file that
# matches the pattern is a constant: style.css becomes style_css.
function(gradparity_embed target header namespace pattern)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(constants "")
  foreach(file IN LISTS files)
    cmake_path(GET file FILENAME constant)
    string(MAKE_C_IDENTIFIER ${constant} constant)
    file(READ ${file} text)
    string(APPEND constants "inline constexpr std::string_view ${constant} = R\"asset(${text})asset\";\n")
  endforeach()
  file(CONFIGURE OUTPUT embedded/${header} @ONLY CONTENT
       "#pragma once\n#include <string_view>\nnamespace @namespace@ {\n@constants@}\n")
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
