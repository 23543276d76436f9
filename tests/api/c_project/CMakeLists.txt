# A user's project that has no C++ compiler.
cmake_minimum_required(VERSION 3.20)
project(c_project LANGUAGES C)

find_package(softlight 0.1 REQUIRED)
add_executable(softmax_example ../../../examples/softmax.c)
target_link_libraries(softmax_example PRIVATE softlight::softlight)

# The same with only -I, -L and -lsoftlight.
add_executable(linked_by_name ../../../examples/softmax.c)
target_include_directories(linked_by_name PRIVATE ${softlight_DIR}/../../../include)
target_link_directories(linked_by_name PRIVATE ${softlight_DIR}/../..)
target_link_libraries(linked_by_name PRIVATE -lsoftlight)
