target_sources(softlight_internal PRIVATE
  arrays.cpp call.cpp checks.cpp chunks.cpp family.cpp run.cpp cpu/many_picks.cpp cpu/rows.cpp
  cuda/rows.cpp)
target_sources(softlight PRIVATE c_abi.cpp)
