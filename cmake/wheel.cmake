# What goes into a wheel: the package, the shared libraries that it needs, and the command.

# The package folder's sources are links into the checkout.
file(GLOB entries ${GRADPARITY_PACKAGE}/*)
foreach(entry IN LISTS entries)
  if(NOT IS_SYMLINK ${entry})
    continue()
  endif()
  file(REAL_PATH ${entry} source)
  cmake_path(GET entry FILENAME name)
  if(IS_DIRECTORY ${source})
    install(DIRECTORY ${source}/ DESTINATION gradparity/${name} COMPONENT wheel
            PATTERN __pycache__ EXCLUDE)
  else()
    install(FILES ${source} DESTINATION gradparity RENAME ${name} COMPONENT wheel)
  endif()
endforeach()

set(modules _engine _models)
if(GRADPARITY_HAS_CUDA)
  list(APPEND modules _cuda)
endif()
set_target_properties(gradparity PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
set_target_properties(${modules} PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS gradparity ${modules} RUNTIME_DEPENDENCY_SET needed
        RUNTIME DESTINATION gradparity/bin COMPONENT wheel
        LIBRARY DESTINATION gradparity COMPONENT wheel)
install(TARGETS gradparity-journal gradparity-accesses LIBRARY DESTINATION gradparity/lib COMPONENT wheel)
# The C and C++ runtimes stay the system's, since torch in the same process uses those.
install(RUNTIME_DEPENDENCY_SET needed DESTINATION gradparity/lib COMPONENT wheel
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")

install(PROGRAMS harness/cli/launcher.sh DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME gradparity
        COMPONENT wheel)
