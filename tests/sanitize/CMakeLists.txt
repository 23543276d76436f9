# Tells the project in address/ where the compiled tests lie. It links them to an instrumented
# library, which costs far less than compiling them again.
set(programs
  core_tests cpu_tests cuda_tests dense_tests divergence_tests jit_test loss_tests selection_tests
  sparse_tests)
set(text "set(programs ${programs})\n")
foreach(name ${programs} softlight_fuzz seeded_fuzz)
  string(APPEND text "set(${name}_objects \"$<TARGET_OBJECTS:${name}>\")\n")
endforeach()
foreach(name softlight_sparse_support softlight_test_support softlight_emulation GTest::gtest_main GTest::gtest)
  string(APPEND text "list(APPEND test_libraries \"$<TARGET_FILE:${name}>\")\n")
endforeach()
file(GENERATE OUTPUT objects.cmake CONTENT "${text}")

# The thread pool, the kernel registry and the selections' workers under ThreadSanitizer. These copies
# take the place of the library's, which must therefore be objects of their own.
set(threaded cpu/pool.cpp cuda/registry.cpp families/selection/cpu/run.cpp)
list(TRANSFORM threaded PREPEND ${PROJECT_SOURCE_DIR}/src/)
set_source_files_properties(${threaded} TARGET_DIRECTORY softlight_internal
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_executable(races EXCLUDE_FROM_ALL races.cpp ${threaded})
target_link_libraries(races PRIVATE softlight_internal)
target_compile_options(races PRIVATE -O1 -g1 -fsanitize=thread)
target_link_options(races PRIVATE -fsanitize=thread)
set_target_properties(races PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
