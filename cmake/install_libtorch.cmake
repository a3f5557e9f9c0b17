# What `cmake --install` puts down for users of LibTorch: the two libraries, their headers, the
# files for find_package(gradparity), and the command line.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package ${CMAKE_INSTALL_LIBDIR}/gradparity)
set(config ${CMAKE_INSTALL_LIBDIR}/cmake/gradparity)
set_target_properties(gradparity_checkpoint gradparity_harness PROPERTIES
  INSTALL_RPATH "$ORIGIN;${GRADPARITY_TORCH_DIR}/lib")
set_target_properties(gradparity-native PROPERTIES INSTALL_RPATH "$ORIGIN/../..;${GRADPARITY_TORCH_DIR}/lib")

install(TARGETS gradparity_checkpoint gradparity_harness EXPORT targets
        LIBRARY COMPONENT libtorch INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY checkpoint/include/ harness/libtorch/include/ TYPE INCLUDE COMPONENT libtorch)
install(EXPORT targets NAMESPACE gradparity:: DESTINATION ${config} COMPONENT libtorch)

file(CONFIGURE OUTPUT gradparityConfig.cmake @ONLY CONTENT [[
set(GRADPARITY_TORCH_DIR "@GRADPARITY_TORCH_DIR@" CACHE PATH "The torch that gradparity was built with")
if(NOT TARGET gradparity::libtorch)
  include(${CMAKE_CURRENT_LIST_DIR}/libtorch.cmake)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/targets.cmake)
]])
write_basic_package_version_file(gradparityConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/libtorch.cmake ${PROJECT_BINARY_DIR}/gradparityConfig.cmake
              ${PROJECT_BINARY_DIR}/gradparityConfigVersion.cmake
        DESTINATION ${config} COMPONENT libtorch)

# The command finds its hosts from its own place, so bin/ gets only a link to it.
install(TARGETS gradparity gradparity-native DESTINATION ${package}/bin COMPONENT libtorch)
install(TARGETS gradparity-journal gradparity-accesses DESTINATION ${package}/lib COMPONENT libtorch)
install(TARGETS _engine _models DESTINATION ${package} COMPONENT libtorch)
install(DIRECTORY harness/python/gradparity/ DESTINATION ${package} COMPONENT libtorch
        PATTERN __pycache__ EXCLUDE)
file(RELATIVE_PATH command /${CMAKE_INSTALL_BINDIR} /${package}/bin/gradparity)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link)
file(CREATE_LINK ${command} ${PROJECT_BINARY_DIR}/link/gradparity SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/link/gradparity TYPE BIN COMPONENT libtorch)
