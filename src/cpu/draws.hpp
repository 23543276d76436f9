// Decides which elements dropout keeps, from their row-major numbers and a seed or a packed mask.
#pragma once

#include <cstdint>

#include "core/problem.hpp"
#include "cpu/kernels.hpp"

namespace softlight::cpu {

class Draws {
 public:
  /// A run is drawn in whole blocks and whole vectors, and so spills this far on either side.
  static constexpr std::int64_t spill_before = ops::draws_in_a_block;
  static constexpr std::int64_t spill_after = most_drawn_at_once;

  Draws(const DropoutRule& rule, const Kernels& kernels);

  /// The size of the buffer that `decide` needs, for at most this many elements each way.
  static std::int64_t buffer_bytes(std::int64_t rows, std::int64_t width);

  /// The strides of `numbers` count from element `first`. Gives the same region as a boolean mask,
  /// which lies in `buffer`.
  Region decide(std::int64_t first, Region numbers, std::uint8_t* buffer) const;

 private:
  void decide_run(std::int64_t first, std::int64_t count, std::uint8_t* kept) const;
  [[nodiscard]] unsigned kept_bits(std::int64_t block) const;

  const DropoutRule& rule_;
  const Kernels& kernels_;
  DropoutKey dropout_key_;
};

}  // namespace softlight::cpu
