set(Boost_USE_STATIC_LIBS ON)
find_package(Boost REQUIRED COMPONENTS program_options)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(gradparity ${sources})
target_link_libraries(gradparity PRIVATE gp_schedule gp_port Boost::program_options)
target_compile_options(gradparity PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_compile_definitions(gradparity PRIVATE GRADPARITY_VERSION="${PROJECT_VERSION}")
set_target_properties(gradparity PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${GRADPARITY_PACKAGE}/bin)
