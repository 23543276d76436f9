target_sources(softlight_internal PRIVATE operators.cpp stable_abi.cpp)
target_sources(softlight PRIVATE c_abi.cpp)
