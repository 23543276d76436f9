# Patterns, guarded calls and their reference; the tests of the GPU back end use them too.
add_library(softlight_sparse_support STATIC site.cpp structure.cpp trial.cpp)
target_link_libraries(softlight_sparse_support PUBLIC softlight_test_support)
target_compile_options(softlight_sparse_support PRIVATE -O1)

softlight_test(sparse_tests
  SOURCES huge_test.cpp patterns_test.cpp refusal_test.cpp softmax_test.cpp
  LIBRARIES softlight_sparse_support)

add_executable(c_sparse_test c_sparse_test.c)
target_link_libraries(c_sparse_test PRIVATE softlight::softlight m)
target_compile_options(c_sparse_test PRIVATE -pedantic-errors)
set_target_properties(c_sparse_test PROPERTIES
  C_STANDARD 99
  C_EXTENSIONS OFF
  BUILD_RPATH_USE_ORIGIN ON
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_test(NAME Api.c_sparse COMMAND c_sparse_test)

foreach(set baseline avx2 avx512)
  if(TARGET softlight_sparse_${set})
    add_test(NAME SparseSymbols.StayInTheirNamespace/${set}
      COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DSET=${set}
              -DOBJECT=$<TARGET_OBJECTS:softlight_sparse_${set}>
              -P ${PROJECT_SOURCE_DIR}/tests/cpu/symbols_test.cmake)
  endif()
endforeach()
