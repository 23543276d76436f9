target_sources(softlight_python PRIVATE
  bind.cpp eager.cpp internals.cpp overrides.cpp switched_dense.cpp switched_loss.cpp tensors.cpp)
