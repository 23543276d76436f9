# A user's project, whose compiler need not be the one that built the library.
cmake_minimum_required(VERSION 3.20)
project(cpp_project LANGUAGES CXX)

find_package(softlight 0.1 REQUIRED)
add_executable(catch_error catch_error.cpp)
target_link_libraries(catch_error PRIVATE softlight::softlight)
