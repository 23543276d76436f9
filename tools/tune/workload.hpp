// A problem to time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/problem.hpp"

namespace softlight::tune {

/// Several times any GPU's cache.
inline constexpr std::int64_t array_bytes = std::int64_t{1} << 28;

/// Device memory of `array_bytes` each.
struct Memory {
  const char* source = nullptr;
  const char* grad = nullptr;
  char* out = nullptr;
  const char* ones = nullptr;  // of f32, for the few numbers that a loss has for each row
};

/// Typical mixes of the elementwise options, then the passes of a loss. For a loss,
/// `Workload::backward` means soft targets.
enum class Mix : std::uint8_t {
  plain,
  bias_and_dropout,
  two_biases,
  causal,
  loss,
  entropy,
  loss_grad
};

/// Axis 1 of a contiguous (outer, width, inner) array.
struct Workload {
  DType dtype = DType::f32;
  bool backward = false;
  bool log = false;
  std::int64_t width = 1;
  std::int64_t inner = 1;
  std::int64_t outer = 0;  // 0: as many as fill the arrays

  Mix mix = Mix::plain;  // only with an `inner` of 1
  bool batch_invariant = false;

  [[nodiscard]] Problem problem(const Memory& memory) const;
  /// The least number of bytes that the call must read and write.
  [[nodiscard]] double bytes() const;
  [[nodiscard]] std::string name() const;

 private:
  [[nodiscard]] Dims shape() const;
  [[nodiscard]] Problem loss_problem(const Memory& memory) const;
};

}  // namespace softlight::tune
