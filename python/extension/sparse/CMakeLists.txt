target_sources(softlight_python PRIVATE arguments.cpp bind.cpp handler.cpp)
