// The problems that a back end runs for one call.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "core/summed_gradients.hpp"
#include "support/call.hpp"

namespace softlight::test {

std::vector<Problem> problems_of(const SummedGradients& gradients, void* scratch);

/// The passes that the public API would run, except that even a small call sums its bias gradients
/// in several turns.
class Passes {
 public:
  explicit Passes(const Arguments& arguments);

  [[nodiscard]] std::size_t scratch_bytes() const { return steps_ ? steps_->scratch_bytes() : 0; }
  [[nodiscard]] std::vector<Problem> problems(void* scratch) const;

 private:
  Problem problem_;
  std::optional<SummedGradients> steps_;
};

/// Poisoned memory that is aligned to 16 bytes and no better.
HostArray make_scratch(std::size_t bytes);

}  // namespace softlight::test
