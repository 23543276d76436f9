softlight_test(selection_tests
  SOURCES
    cases_test.cpp
    fixture.cpp
    reference.cpp
    seeded_test.cpp
  LIBRARIES softlight_test_support)
