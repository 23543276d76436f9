target_sources(softlight_internal PRIVATE family.cpp mask_family.cpp run.cpp)
target_sources(softlight PRIVATE c_abi.cpp)
