target_sources(softlight_internal PRIVATE
  api.cpp calls.cpp family.cpp gradient.cpp pattern.cpp softmax_call.cpp values.cpp
  cpu/backend.cpp cpu/cuts.cpp cpu/groups.cpp cpu/in_order.cpp cpu/positions.cpp
  cpu/scatter.cpp cpu/tiles.cpp cpu/transfer.cpp cpu/words.cpp)

target_sources(softlight PRIVATE c_abi.cpp)

# The kernels are compiled for each instruction set that the dense ones are, with the same options.
foreach(set baseline avx2 avx512)
  if(TARGET softlight_${set})
    set(target softlight_sparse_${set})
    add_library(${target} OBJECT cpu/kernels.cpp)
    foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS
                     INTERPROCEDURAL_OPTIMIZATION)
      get_target_property(value softlight_${set} ${property})
      set_target_properties(${target} PROPERTIES ${property} "${value}")
    endforeach()
    # The loops over indices are left to the compiler.
    target_compile_options(${target} PRIVATE -ftree-vectorize)
    target_sources(softlight_internal PRIVATE $<TARGET_OBJECTS:${target}>)
  endif()
endforeach()
