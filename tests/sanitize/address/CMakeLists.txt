# The library under AddressSanitizer and UndefinedBehaviorSanitizer, with libFuzzer's coverage. It
# needs Clang, and in TEST_BUILD, a finished build with SOFTLIGHT_TESTS. See `make sanitize`.
cmake_minimum_required(VERSION 3.24)
project(softlight_sanitized LANGUAGES C CXX)
include(${TEST_BUILD}/tests/sanitize/objects.cmake)

set(sanitizers -fsanitize=address,undefined)
add_compile_options(${sanitizers},fuzzer-no-link -fno-sanitize-recover=all -gline-tables-only)
add_link_options(${sanitizers})
# Optimising or inlining the instrumented SIMD kernels takes ten times as long as not to.
add_compile_definitions(always_inline=unused)
add_subdirectory(../../.. softlight EXCLUDE_FROM_ALL)
foreach(prefix softlight softlight_divergence softlight_selection softlight_sparse)
  foreach(set baseline avx2 avx512)
    if(TARGET ${prefix}_${set})
      target_compile_options(${prefix}_${set} PRIVATE -O0)
    endif()
  endforeach()
endforeach()
target_precompile_headers(softlight_internal PRIVATE
  <algorithm> <bitset> <cmath> <filesystem> <functional> <memory> <mutex> <optional> <span> <string>
  <variant> <vector>)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
foreach(name ${programs})
  add_executable(${name} ${${name}_objects})
  target_link_libraries(${name} PRIVATE ${test_libraries} softlight_internal)
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
file(CREATE_LINK ${TEST_BUILD}/bin/mocks ${PROJECT_BINARY_DIR}/bin/mocks SYMBOLIC)  # for jit_test
add_executable(seeded_fuzz ${softlight_fuzz_objects} ${seeded_fuzz_objects})
add_executable(fuzz ${softlight_fuzz_objects})
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
foreach(name seeded_fuzz fuzz)
  target_link_libraries(${name} PRIVATE ${test_libraries} softlight::softlight softlight_internal)
endforeach()
set_target_properties(${programs} seeded_fuzz fuzz PROPERTIES LINKER_LANGUAGE CXX)

# The `quick` tests are a sample of the `full` ones. Both leave out the emulation, which switches
# stacks behind the sanitizer's back and checks bounds itself.
enable_testing()
function(add_sanitized name quick_filter)
  set(command ${name} --gtest_brief=1)
  set(left_out *emulated*:*gpu*${ARGN})
  add_test(NAME quick.${name} COMMAND ${command} --gtest_filter=${quick_filter}-${left_out})
  add_test(NAME full.${name} COMMAND ${command} --gtest_filter=-${left_out})
  set_tests_properties(quick.${name} PROPERTIES FAIL_REGULAR_EXPRESSION "] 0 tests from")
endfunction()
add_sanitized(core_tests *)
add_sanitized(cpu_tests CpuPool.*:CpuThreads.*)
add_sanitized(cuda_tests RecentCalls.*:Registry.* :Emulation.*:Running.*)
add_sanitized(dense_tests OnEverySchedule.*/cpu_width_13:OnEverySchedule.AllOptionsTogether/cpu*)
add_sanitized(divergence_tests *Refusal.*:*DivergenceCases.*/cpu_baseline :*Kernels.*)
add_sanitized(jit_test Cache.*:MockGpu.* :Real*)
add_sanitized(loss_tests *Refusal.*:Losses.*/cpu_width_13:Losses.Every*:OnePass.*/cpu_width_13:RowMask.*/cpu_width_13)
add_sanitized(selection_tests *Refusal.*:*.AnEmptyRow*:*.RowsWithNo*:*.ResultsIn*:*.ACallerMay* :*Kernels.*)
add_sanitized(sparse_tests *Refusal.*:BadContents.*:Sparse.Takes*)

add_test(NAME quick.seeded_fuzz COMMAND seeded_fuzz 0 2000)
add_test(NAME quick.fuzz COMMAND fuzz -seed=1 -runs=500 -max_len=1024 -len_control=0)
add_test(NAME full.seeded_fuzz COMMAND seeded_fuzz 0 50000)
