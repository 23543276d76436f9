target_sources(softlight_python PRIVATE bind.cpp jax.cpp losses.cpp shards.cpp terms.cpp)
