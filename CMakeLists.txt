cmake_minimum_required(VERSION 3.24)
project(softlight VERSION 0.2.0 LANGUAGES C CXX)

option(SOFTLIGHT_TESTS "Build the tests, the examples and the tuner" OFF)
option(SOFTLIGHT_PYTHON "Build the Python extension" OFF)
option(SOFTLIGHT_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${SOFTLIGHT_WERROR}>:-Werror>)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # GCC bug 105329: a false alarm on "text" + std::string
endif()

find_package(Threads REQUIRED)

# Compiles the targets' files ten at a time. Most of a file's time, in clang-tidy too, goes to the
# headers that they share.
function(softlight_unity_build)
  foreach(target IN LISTS ARGN)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endforeach()
endfunction()

# Everything, with its internals in reach: for the Python extension, the tests and the tuner.
add_library(softlight_internal STATIC
  src/core/ambiguity.cpp
  src/core/axes.cpp
  src/core/checks.cpp
  src/core/coefficients.cpp
  src/core/diagnostics.cpp
  src/core/dropout.cpp
  src/core/family.cpp
  src/core/operation.cpp
  src/core/overlap.cpp
  src/core/packed.cpp
  src/core/problem.cpp
  src/core/problem_builder.cpp
  src/core/scores.cpp
  src/core/shard.cpp
  src/core/summed_gradients.cpp
  src/core/workspace.cpp)
target_include_directories(softlight_internal PUBLIC include src)
target_link_libraries(softlight_internal PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

foreach(part capi cpu cuda cuda/jit families/softmax families/loss families/divergence
             families/selection families/sparse families/sparse/cuda pytorch)
  add_subdirectory(src/${part})
endforeach()

softlight_unity_build(softlight_internal)
# Each family's table has the same names for its parts.
file(GLOB tables CONFIGURE_DEPENDS src/families/*/*family.cpp)
set_source_files_properties(${tables} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# A small call copies and clears many short structs, for which GCC's `rep` instructions start slowly.
if(SOFTLIGHT_X86_64 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(SOFTLIGHT_SHORT_COPIES -mstringop-strategy=libcall)
endif()
target_compile_options(softlight_internal PRIVATE ${SOFTLIGHT_SHORT_COPIES})

if(SOFTLIGHT_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)
if(SOFTLIGHT_TESTS)
  enable_testing()
  include(cmake/googletest.cmake)
  foreach(part emulation support core dense loss divergence selection sparse sparse/cuda cpu cuda jit api released docs fuzz sanitize)
    add_subdirectory(tests/${part})
  endforeach()
  add_subdirectory(examples)
  add_subdirectory(tools/tune)
  softlight_unity_build(softlight_emulation softlight_fuzz softlight_sparse_support
                        softlight_test_support softlight_tune)
endif()
