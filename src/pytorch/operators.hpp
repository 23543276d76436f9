// Every family as operators of PyTorch, which take a packed call (core/packed.hpp) and return its
// outputs. They need no Python, so an AOTInductor package can call them from a C++ program.
#pragma once

#include <string>
#include <vector>

#include "pytorch/stable_abi.hpp"

namespace softlight::torch {

/// Such as "softmax.packed(Tensor[] arrays, ...) -> Tensor[]".
std::vector<std::string> operator_schemas();

/// Defines them for the life of the process. False if another copy of softlight has done so.
bool define_operators();

/// Registers their kernels for the life of the process, which `with` must have too. Call it once.
void register_kernels(const StableAbi& with);

}  // namespace softlight::torch
