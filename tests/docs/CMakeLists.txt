# Builds and runs the C and C++ samples of the manual, with the rules of tests/python/test_docs.py.
include(samples.cmake)

function(softlight_sample_test name extension source)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${name}.${extension})
  file(GENERATE OUTPUT ${file} CONTENT "${source}")
  set(target docs_${name}_${extension})
  add_executable(${target} ${file})
  target_link_libraries(${target} PRIVATE softlight::softlight)
  target_compile_options(${target} PRIVATE -O0 -pedantic-errors)
  set_target_properties(${target} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF BUILD_RPATH_USE_ORIGIN ON)
  add_dependencies(${target} mock_nvrtc13)
  add_test(NAME Docs.${name}.${extension} COMMAND ${target})
  set_property(TEST Docs.${name}.${extension} PROPERTY ENVIRONMENT
    SOFTLIGHT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache
    SOFTLIGHT_NVRTC=$<TARGET_FILE:mock_nvrtc13>)
endfunction()

file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  foreach(language c cpp)
    program_of_samples(source ${page} ${language})
    if(NOT source STREQUAL "")
      softlight_sample_test(${name} ${language} "${source}")
    endif()
  endforeach()
endforeach()
