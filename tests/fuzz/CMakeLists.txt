# The C ABI under arbitrary arguments: from seeds in every build, and from libFuzzer in a sanitized one.
add_library(softlight_fuzz OBJECT
  arena.cpp dense_calls.cpp divergence_calls.cpp loss_calls.cpp selection_calls.cpp
  sparse_calls.cpp target.cpp)
target_link_libraries(softlight_fuzz PUBLIC softlight::softlight softlight_test_support)
target_compile_options(softlight_fuzz PRIVATE -O1)

add_executable(seeded_fuzz seeded_main.cpp)
target_link_libraries(seeded_fuzz PRIVATE softlight_fuzz)
set_target_properties(seeded_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_test(NAME Fuzz.seeded COMMAND seeded_fuzz 0 20000)
