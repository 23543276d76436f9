target_sources(softlight_python PRIVATE
  aten.cpp bind.cpp eager.cpp keywords.cpp overrides.cpp requests.cpp shortcut.cpp tensors.cpp
  threads.cpp)
