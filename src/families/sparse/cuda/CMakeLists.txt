target_sources(softlight_internal PRIVATE
  backend.cpp
  buckets.cpp
  kernel_source.cpp
  lanes.cpp
  launcher.cpp
  lookup.cpp
  scatter.cpp
  segments.cpp
  sort.cpp)
