target_sources(softlight_internal PRIVATE arrays.cpp call.cpp checks.cpp cpu_rows.cpp gpu_rows.cpp)
