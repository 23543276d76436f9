// An accelerator's copy of a host array, guards included.
#pragma once

#include <span>

#include "core/environment.hpp"
#include "support/accelerator.hpp"
#include "support/host_array.hpp"

namespace softlight::test {

/// For compute-sanitizer's initcheck, guards and scratch memory stay unwritten on the GPU, so that
/// it reports a read of either.
inline bool under_initcheck() {
  static const bool is_on = environment("SOFTLIGHT_TEST_INITCHECK") == "1";
  return is_on;
}

class Mirror {
 public:
  Mirror(Accelerator& accelerator, HostArray& array)
      : accelerator_(accelerator),
        array_(array),
        memory_(accelerator.allocate(array.storage().size())) {
    if (!under_initcheck() || !is_unused_scratch()) copy(memory_.get(), array.storage().data(), 16);
  }
  [[nodiscard]] View view() const { return array_.view_in(memory_.get()); }
  /// Between two offsets into the array's storage.
  [[nodiscard]] std::span<std::byte> region(std::size_t first, std::size_t end) const {
    return {memory_.get() + first, memory_.get() + end};
  }
  [[nodiscard]] std::span<std::byte> region() const {
    return region(array_.first_byte(), array_.end_byte());
  }
  void fetch() const { copy(array_.storage().data(), memory_.get(), 1); }

 private:
  /// As `make_scratch` gives it.
  [[nodiscard]] bool is_unused_scratch() const {
    return array_.dtype() == DType::f16 && array_.shape().size() == 1 &&
           2 * array_.unwritten() == std::ssize(region());
  }
  /// An array's last pack is written whole, since a call through the public interface does not get
  /// the kernels of `InitcheckedGpu`. The emulation checks which of its bytes are read.
  void copy(std::byte* to, const std::byte* from, std::size_t grain) const {
    const std::size_t first = under_initcheck() ? array_.first_byte() : 0;
    const std::size_t end = under_initcheck() ? (array_.end_byte() + grain - 1) / grain * grain
                                              : array_.storage().size();
    if (first < end) accelerator_.copy(to + first, from + first, end - first);
  }

  Accelerator& accelerator_;
  HostArray& array_;
  Accelerator::Memory memory_;
};

}  // namespace softlight::test
