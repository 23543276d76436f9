target_sources(softlight_internal PRIVATE generator.cpp operators.cpp routing.cpp stable_abi.cpp)
target_sources(softlight PRIVATE c_abi.cpp)
