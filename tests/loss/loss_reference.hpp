// The values that each output of a loss and of its backward call may take.
#pragma once

#include "loss/loss_case.hpp"
#include "support/reference.hpp"

namespace softlight::test {

/// A class out of range gives what it does on a GPU.
Expected expected_of(const LossCase& call, const HostArrays& arrays);

}  // namespace softlight::test
