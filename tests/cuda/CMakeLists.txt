softlight_test(cuda_tests
  SOURCES compile_test.cpp emulation_test.cpp planner_test.cpp problems.cpp recent_test.cpp
    runner_test.cpp
  LIBRARIES softlight_test_support)
