softlight_test(divergence_tests
  SOURCES
    compile_test.cpp
    divergence_test.cpp
    reference.cpp
    refusal_test.cpp
  LIBRARIES softlight_test_support)
