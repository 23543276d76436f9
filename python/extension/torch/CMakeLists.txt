target_sources(softlight_python PRIVATE allocator.cpp bind.cpp eager.cpp tensors.cpp threads.cpp)
