target_sources(softlight_python PRIVATE bind.cpp)
