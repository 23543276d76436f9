add_library(softlight_emulation STATIC cluster.cpp emulated_gpu.cpp fibers.cpp host_compiler.cpp)
target_include_directories(softlight_emulation PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(softlight_emulation PUBLIC softlight_internal)
target_compile_definitions(softlight_emulation PRIVATE
  SOFTLIGHT_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  SOFTLIGHT_EMULATION_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}"
  SOFTLIGHT_EMULATION_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")

add_library(softlight_linted_kernels OBJECT
  linted_divergence_kernels.cpp linted_kernels.cpp linted_selection_kernels.cpp
  linted_sparse_kernels.cpp)
target_include_directories(softlight_linted_kernels PRIVATE
  twin ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
# They never run, and inlining and optimising them would take most of a minute.
target_compile_options(softlight_linted_kernels PRIVATE -O0 -Dalways_inline=unused)
