# What the test programs share: guarded arrays, an independent reference and the back ends.
add_library(softlight_test_support STATIC
  call.cpp
  cpu_backend.cpp
  cuda_backend.cpp
  dropout.cpp
  emulated_accelerator.cpp
  host_array.cpp
  layout.cpp
  make_arrays.cpp
  numbers.cpp
  passes.cpp
  random.cpp
  random_call.cpp
  random_options.cpp
  real_accelerator.cpp
  reference.cpp
  row_gradients.cpp
  row_losses.cpp
  row_reference.cpp
  rows.cpp
  targets.cpp
  trial.cpp)
target_include_directories(softlight_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(softlight_test_support PUBLIC softlight_internal softlight_emulation)
target_compile_options(softlight_test_support PRIVATE -O1)

softlight_test(support_tests SOURCES support_test.cpp LIBRARIES softlight_test_support)
