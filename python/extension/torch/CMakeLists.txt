target_sources(softlight_python PRIVATE
  aten.cpp bind.cpp eager.cpp keywords.cpp overrides.cpp requests.cpp routing.cpp shortcut.cpp
  tensors.cpp threads.cpp)
