include(${PROJECT_SOURCE_DIR}/cmake/re2.cmake)
gradparity_part(models USES gp_cases nlohmann_json::nlohmann_json PRIVATE re2::re2)

# The tables are compiled in, so that the package needs no data files.
foreach(table shrinking recipes architectures)
  file(READ ${table}.json ${table})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table}.json)
endforeach()
file(CONFIGURE OUTPUT table_text.cpp @ONLY CONTENT [[
namespace gradparity::models {
const char* table_text() {
  return R"json({"shrinking": @shrinking@, "recipes": @recipes@, "architectures": @architectures@})json";
}
}
]])
target_sources(gp_models PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/table_text.cpp)
