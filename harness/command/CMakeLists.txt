gradparity_part(command USES gp_schedule PRIVATE gp_diagnosis)

# Every process of a user's command loads this, so it must bring no C++ runtime with it.
add_library(gradparity-journal MODULE preload/environment.cpp preload/journal.cpp)
target_compile_options(gradparity-journal PRIVATE -Wall -Wextra -fno-exceptions -fno-threadsafe-statics -U_FORTIFY_SOURCE)
target_link_libraries(gradparity-journal PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(gradparity-journal PROPERTIES LINKER_LANGUAGE CXX PREFIX lib
                      LINK_OPTIONS "-Wl,--as-needed" LIBRARY_OUTPUT_DIRECTORY ${GRADPARITY_PACKAGE}/lib)
