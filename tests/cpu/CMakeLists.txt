softlight_test(cpu_tests
  SOURCES
    columns_test.cpp draws_test.cpp numbers_test.cpp pipeline_test.cpp threads_test.cpp
    threshold_test.cpp
  LIBRARIES softlight_test_support)

foreach(set baseline avx2 avx512)
  if(TARGET softlight_${set})
    add_test(NAME CpuSymbols.StayInTheirNamespace/${set}
      COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DSET=${set}
              -DOBJECT=$<TARGET_OBJECTS:softlight_${set}>
              -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols_test.cmake)
  endif()
endforeach()
