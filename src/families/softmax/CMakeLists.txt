target_sources(softlight_internal PRIVATE run.cpp)
target_sources(softlight PRIVATE c_abi.cpp)
