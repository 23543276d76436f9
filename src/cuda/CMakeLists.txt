target_sources(softlight_internal PRIVATE
  backend.cpp
  candidates.cpp
  fitting.cpp
  geometry_rules.cpp
  kernel_source.cpp
  multipass.cpp
  packing.cpp
  planner.cpp
  recent.cpp
  registry.cpp
  runner.cpp
  staging.cpp
  total.cpp
  tuned.cpp)
