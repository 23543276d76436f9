target_sources(softlight_internal PRIVATE
  api.cpp calls.cpp family.cpp gradient.cpp pattern.cpp softmax_call.cpp values.cpp
  cpu/backend.cpp cpu/cuts.cpp cpu/groups.cpp cpu/in_order.cpp cpu/positions.cpp
  cpu/scatter.cpp cpu/tiles.cpp cpu/transfer.cpp cpu/words.cpp)

target_sources(softlight PRIVATE c_abi.cpp)

# The loops over indices are left to the compiler.
softlight_family_simd(sparse cpu/kernels.cpp -ftree-vectorize)
