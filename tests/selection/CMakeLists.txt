softlight_test(selection_tests
  SOURCES
    cases_test.cpp
    compile_test.cpp
    cpu_test.cpp
    fixture.cpp
    reference.cpp
    refusal_test.cpp
    seeded_test.cpp
  LIBRARIES softlight_test_support)
