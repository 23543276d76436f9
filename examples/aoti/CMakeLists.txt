# Builds against an installed softlight, and libtorch or the folder of Python's torch package:
#   cmake -S examples/aoti -B build-aoti -DCMAKE_PREFIX_PATH="<prefix>;<torch>" && cmake --build build-aoti
#   python examples/aoti/export.py build-aoti
#   cd build-aoti && ./run_package model.pt2 inputs.pt outputs.pt
cmake_minimum_required(VERSION 3.20)
project(softlight_aoti_example LANGUAGES CXX)

find_package(softlight REQUIRED)

add_executable(run_package run_package.cpp)
target_compile_features(run_package PRIVATE cxx_std_20)
target_link_libraries(run_package PRIVATE softlight::softlight)

# find_package(Torch) would do as well, but for a CUDA build it demands the toolkit.
find_path(torch_headers ATen/Tensor.h REQUIRED)
target_include_directories(run_package SYSTEM PRIVATE ${torch_headers})
foreach(name torch torch_cpu c10)
  find_library(${name}_library ${name} REQUIRED)
  target_link_libraries(run_package PRIVATE ${${name}_library})
endforeach()
# libtorch.so has no symbols of its own, but it loads the GPU's libraries.
target_link_options(run_package PRIVATE LINKER:--no-as-needed)
