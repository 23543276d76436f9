# Builds with softlight, or by itself against an installed one:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build-examples
cmake_minimum_required(VERSION 3.20)
project(softlight_examples LANGUAGES C CXX)

if(NOT TARGET softlight::softlight)
  find_package(softlight REQUIRED)
endif()

add_executable(softmax_example softmax.c)
target_link_libraries(softmax_example PRIVATE softlight::softlight)

add_executable(gradient_example gradient.cpp)
target_link_libraries(gradient_example PRIVATE softlight::softlight)

add_executable(sharded_loss_example sharded_loss.cpp)
target_link_libraries(sharded_loss_example PRIVATE softlight::softlight)
