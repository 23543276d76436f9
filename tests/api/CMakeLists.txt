# These see the library as a user does: through softlight::softlight alone.
function(softlight_c_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;ARGUMENTS;ENVIRONMENT")
  add_executable(${name}_test ${name}_test.c ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE softlight::softlight Threads::Threads ${CMAKE_DL_LIBS} m)
  target_compile_definitions(${name}_test PRIVATE SOFTLIGHT_VERSION="${PROJECT_VERSION}")
  target_compile_options(${name}_test PRIVATE -pedantic-errors)
  set_target_properties(${name}_test PROPERTIES
    C_STANDARD 99
    C_EXTENSIONS OFF
    BUILD_RPATH_USE_ORIGIN ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_test(NAME Api.${name} COMMAND ${name}_test ${arg_ARGUMENTS})
  set_tests_properties(Api.${name} PROPERTIES
    ENVIRONMENT "SOFTLIGHT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache;${arg_ENVIRONMENT}")
endfunction()

softlight_c_test(c_operations)
softlight_c_test(c_attention)
softlight_c_test(c_loss)
softlight_c_test(c_divergence)
softlight_c_test(c_selection)
softlight_c_test(c_arguments SOURCES throwing_callback.cpp)
softlight_c_test(c_gpu_context
  ARGUMENTS $<TARGET_FILE:mock_driver>
  ENVIRONMENT SOFTLIGHT_NVRTC=$<TARGET_FILE:mock_nvrtc13>)
add_dependencies(c_gpu_context_test mock_driver mock_nvrtc13)

add_test(NAME Api.exports COMMAND ${CMAKE_COMMAND}
  -DNM=${CMAKE_NM}
  -DLIBRARY=$<TARGET_FILE:softlight>
  -DHEADERS=${PROJECT_SOURCE_DIR}/include/softlight
  -P ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.cmake)

set(toolchain -G${CMAKE_GENERATOR})
foreach(name MAKE_PROGRAM C_COMPILER CXX_COMPILER C_FLAGS CXX_FLAGS)
  list(APPEND toolchain "-DCMAKE_${name}=${CMAKE_${name}}")
endforeach()
add_test(NAME Api.install COMMAND ${CMAKE_COMMAND}
  -DSOURCE=${PROJECT_SOURCE_DIR}
  -DBUILD=${PROJECT_BINARY_DIR}
  -DWORK=${CMAKE_CURRENT_BINARY_DIR}/install
  -DCONFIG=$<CONFIG>
  "-DOPTIONS=${toolchain}"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
