find_package(pugixml REQUIRED)
gradparity_part(reports USES gp_cases PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml)

# Each file under page/ becomes a constant: style.css is html::assets::style_css.
file(GLOB assets CONFIGURE_DEPENDS page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${assets})
set(constants "")
foreach(asset IN LISTS assets)
  cmake_path(GET asset FILENAME constant)
  string(MAKE_C_IDENTIFIER ${constant} constant)
  file(READ ${asset} text)
  string(APPEND constants "inline constexpr std::string_view ${constant} = R\"asset(${text})asset\";\n")
endforeach()
file(CONFIGURE OUTPUT embedded/page_assets.h @ONLY CONTENT
     "#pragma once\n#include <string_view>\nnamespace gradparity::html::assets {\n@constants@}\n")
target_include_directories(gp_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
