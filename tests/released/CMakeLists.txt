# Holds the library to each release that record.py has recorded in a folder here.
file(GLOB records CONFIGURE_DEPENDS */symbols.txt)
foreach(symbols IN LISTS records)
  cmake_path(GET symbols PARENT_PATH folder)
  cmake_path(GET folder FILENAME release)

  set(target c_released_${release}_test)
  add_executable(${target} c_released_test.c)
  target_include_directories(${target} PRIVATE ${folder} ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE softlight::softlight m)
  set_target_properties(${target} PROPERTIES C_STANDARD 99 BUILD_RPATH_USE_ORIGIN ON)
  add_test(NAME Released.${release}.c COMMAND ${target})

  add_test(NAME Released.${release}.symbols COMMAND ${CMAKE_COMMAND}
    -DNM=${CMAKE_NM}
    -DLIBRARY=$<TARGET_FILE:softlight>
    -DSYMBOLS=${symbols}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols_test.cmake)
endforeach()
