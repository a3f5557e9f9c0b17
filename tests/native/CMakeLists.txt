# Subjects in C++ for the end-to-end tests: as a plug-in, and in a GoogleTest program that fails.
add_library(native_subjects OBJECT subjects.cpp)
target_link_libraries(native_subjects PUBLIC gradparity::harness)
target_compile_options(native_subjects PUBLIC -O0)

add_library(subjects MODULE)
target_link_libraries(subjects PRIVATE native_subjects)

add_executable(failing_program failing_program.cpp)
target_link_libraries(failing_program PRIVATE native_subjects GTest::gtest_main)
