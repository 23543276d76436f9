target_sources(softlight_internal PRIVATE call.cpp family.cpp run.cpp cpu/run.cpp cuda/run.cpp)
target_sources(softlight PRIVATE c_abi.cpp)
softlight_family_simd(selection cpu/kernels.cpp)
