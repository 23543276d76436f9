target_sources(softlight_internal PRIVATE call.cpp checks.cpp cpu_rows.cpp gpu_rows.cpp)
