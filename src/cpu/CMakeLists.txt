target_sources(softlight_internal PRIVATE
  access.cpp backend.cpp columns.cpp draws.cpp elements.cpp picks.cpp pipeline.cpp plan.cpp
  pool.cpp ranges.cpp records.cpp row_ends.cpp rows.cpp score_tiles.cpp settings.cpp worker.cpp)

# Compiles the kernels for one instruction set, into a namespace of that name.
function(softlight_simd name)
  set(target softlight_${name})
  add_library(${target} OBJECT simd/kernels.cpp)
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE SOFTLIGHT_SIMD=${name})
  # The loops are vectorised by hand, so -O3 only slows the build. With traps in mind, GCC would
  # leave invariant arithmetic inside them.
  target_compile_options(${target} PRIVATE
    -O2 -ffp-contract=off -fno-fast-math -fno-trapping-math ${ARGN})
  # Without this, GCC keeps a row's state, and a loss's many vectors, on the stack.
  target_compile_options(${target} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:--param=sra-max-scalarization-size-Ospeed=4096>)
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  target_sources(softlight_internal PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# The same for a family's own kernels, for each of those sets and with these further options.
function(softlight_family_simd family source)
  foreach(set baseline avx2 avx512)
    if(TARGET softlight_${set})
      set(target softlight_${family}_${set})
      add_library(${target} OBJECT ${source})
      foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS
                       INTERPROCEDURAL_OPTIMIZATION)
        get_target_property(value softlight_${set} ${property})
        set_target_properties(${target} PROPERTIES ${property} "${value}")
      endforeach()
      target_compile_options(${target} PRIVATE ${ARGN})
      target_sources(softlight_internal PRIVATE $<TARGET_OBJECTS:${target}>)
    endif()
  endforeach()
endfunction()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" SOFTLIGHT_X86_64)

softlight_simd(baseline)
if(SOFTLIGHT_X86_64)
  softlight_simd(avx2 -mavx2 -mfma -mf16c)
  softlight_simd(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c -mprfchw)
endif()
