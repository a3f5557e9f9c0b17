cmake_minimum_required(VERSION 4.4)
project(tiny_lm LANGUAGES CXX)

find_package(gradparity REQUIRED)
find_package(GTest REQUIRED)

add_library(subject OBJECT tiny_lm.cpp)
set_target_properties(subject PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(subject PUBLIC gradparity::harness)

# A plug-in: gradparity run build/libtiny_lm.so
add_library(tiny_lm MODULE)
target_link_libraries(tiny_lm PRIVATE subject)

# The same subject in a test program of your own: build/tiny_lm_test
add_executable(tiny_lm_test tiny_lm_test.cpp)
target_link_libraries(tiny_lm_test PRIVATE subject GTest::gtest_main)
