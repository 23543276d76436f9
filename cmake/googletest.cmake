# GoogleTest from the system, or else downloaded; and one way to declare a test program.
include(FetchContent)
set(INSTALL_GTEST OFF)
FetchContent_Declare(GTest
  GIT_REPOSITORY https://github.com/google/googletest.git
  GIT_TAG v1.15.2
  GIT_SHALLOW ON
  FIND_PACKAGE_ARGS)
FetchContent_MakeAvailable(GTest)
include(GoogleTest)

# softlight_test(<name> SOURCES <file>... [LIBRARIES <target>...])
# CTest lists each case by itself, so that one without its GPU shows as skipped.
function(softlight_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} softlight_internal GTest::gtest_main)
  # Tests take longer to optimise than to run.
  target_compile_options(${name} PRIVATE -O1)
  softlight_unity_build(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  # Beside other tests, the huge ones would find too little memory and skip.
  gtest_discover_tests(${name} ${discovery} TEST_FILTER *Huge*.* PROPERTIES RUN_SERIAL ON)
  gtest_discover_tests(${name} ${discovery} TEST_FILTER -*Huge*.*)
endfunction()
