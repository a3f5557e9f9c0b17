execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# gradparity_python_module(NAME SOURCES files... USES targets...) builds gradparity.NAME, and the
# stub against which mypy checks its callers.
function(gradparity_python_module name)
  cmake_parse_arguments(module "" "" "SOURCES;USES" ${ARGN})
  nanobind_add_module(${name} STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE ${module_SOURCES})
  target_link_libraries(${name} PRIVATE ${module_USES})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${GRADPARITY_PACKAGE})
  if(GRADPARITY_TESTS)
    nanobind_add_stub(${name}_stub MODULE ${name} OUTPUT ${GRADPARITY_PACKAGE}/${name}.pyi
                      PYTHON_PATH ${GRADPARITY_PACKAGE} DEPENDS ${name})
  endif()
endfunction()

gradparity_python_module(_engine SOURCES bind_command.cpp bind_copying.cpp bind_engine.cpp
                         bind_evaluation.cpp bind_libraries.cpp bind_recorder.cpp bind_state_walk.cpp
                         bind_trial.cpp USES gp_command)
gradparity_python_module(_models SOURCES bind_models.cpp USES gp_models)
if(GRADPARITY_HAS_CUDA)
  gradparity_python_module(_cuda SOURCES bind_cuda.cpp USES gp_kernels_cuda)
  add_dependencies(_engine _cuda)
endif()

# Links, so that an edit to a Python file needs no build.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/gradparity gradparity/*)
list(REMOVE_ITEM modules __pycache__)
file(MAKE_DIRECTORY ${GRADPARITY_PACKAGE})
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gradparity/${module} ${GRADPARITY_PACKAGE}/${module}
       SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/cases/known ${GRADPARITY_PACKAGE}/known SYMBOLIC)
