softlight_test(sparse_cuda_tests
  SOURCES compile_test.cpp schedules_test.cpp
  LIBRARIES softlight_sparse_support)
