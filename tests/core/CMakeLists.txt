softlight_test(core_tests
  SOURCES option_refusal_test.cpp overlap_test.cpp philox_test.cpp problem_test.cpp refusal_test.cpp
  LIBRARIES softlight_test_support)

add_test(NAME Includes.PointDownAndMakeNoCircle
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src
          -P ${CMAKE_CURRENT_SOURCE_DIR}/includes_test.cmake)
