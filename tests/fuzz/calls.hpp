// Each of these makes up the arguments of some entry points of the C ABI, and calls them on the
// CPU.
#pragma once

#include "fuzz/arena.hpp"

namespace softlight::fuzz {

void call_dense(Choices& choices, Arena& arena);
void call_dropout_mask(Choices& choices, Arena& arena);
void call_sharded(Choices& choices, Arena& arena);
void call_loss(Choices& choices, Arena& arena);
void call_divergence(Choices& choices, Arena& arena);
void call_selection(Choices& choices, Arena& arena);
void call_sparse(Choices& choices, Arena& arena);

const sl_context* any_context(Choices& choices, Arena& arena);
int any_float(Choices& choices);

}  // namespace softlight::fuzz
