// A GPU with its memory: the real one, or the host emulation.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "cuda/gpu.hpp"

namespace softlight::test {

class Accelerator {
 public:
  /// Aligned to 256 bytes.
  using Memory = std::shared_ptr<std::byte>;
  using Regions = std::vector<std::span<std::byte>>;

  virtual ~Accelerator() = default;
  virtual cuda::Gpu& gpu() = 0;
  /// Throws an Error of kind `memory` if there is too little.
  virtual Memory allocate(std::size_t size) = 0;
  /// Copies in any direction, after everything that was queued on the default stream.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t size) = 0;
  /// The only memory that later launches may touch. A real GPU cannot check this.
  virtual void confine(const Regions& /*regions*/) {}
  /// Whether the public API reaches this accelerator, as `Device::cuda()`.
  [[nodiscard]] virtual bool is_real() const = 0;
};

inline constexpr cuda::DeviceInfo h100{.arch = 90,
                                       .multiprocessors = 132,
                                       .threads_per_multiprocessor = 2048,
                                       .shared_per_block = 232448,
                                       .max_cluster = 16,
                                       .max_grid = 2147483647};

/// The first GPU. Without one, throws an Error of kind `unavailable`; but see required.hpp.
std::unique_ptr<Accelerator> real_accelerator();

std::unique_ptr<Accelerator> emulated_accelerator(const cuda::DeviceInfo& device = h100);

}  // namespace softlight::test
