add_executable(softlight_tune
  judge.cpp main.cpp stopwatch.cpp table_contests.cpp threshold_contests.cpp tuned_text.cpp workload.cpp)
target_link_libraries(softlight_tune PRIVATE softlight_internal)
target_compile_options(softlight_tune PRIVATE -O1)
set_target_properties(softlight_tune PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
