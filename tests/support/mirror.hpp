// An accelerator's copy of a host array, guards included.
#pragma once

#include <span>

#include "core/environment.hpp"
#include "support/accelerator.hpp"
#include "support/host_array.hpp"

namespace softlight::test {

class Mirror {
 public:
  Mirror(Accelerator& accelerator, HostArray& array)
      : accelerator_(accelerator),
        array_(array),
        memory_(accelerator.allocate(array.storage().size())) {
    if (!is_bare() || !is_unused_scratch()) copy(memory_.get(), array.storage().data());
  }
  [[nodiscard]] View view() const { return array_.view_in(memory_.get()); }
  /// Between two offsets into the array's storage.
  [[nodiscard]] std::span<std::byte> region(std::size_t first, std::size_t end) const {
    return {memory_.get() + first, memory_.get() + end};
  }
  [[nodiscard]] std::span<std::byte> region() const {
    return region(array_.first_byte(), array_.end_byte());
  }
  void fetch() const { copy(array_.storage().data(), memory_.get()); }

 private:
  /// For compute-sanitizer's initcheck, guards and scratch memory stay unwritten on the GPU, so
  /// that it reports a read of either.
  static bool is_bare() {
    static const bool bare = environment("SOFTLIGHT_TEST_INITCHECK") == "1";
    return bare;
  }
  /// As `make_scratch` gives it.
  [[nodiscard]] bool is_unused_scratch() const {
    return array_.dtype() == DType::f16 && array_.shape().size() == 1 &&
           2 * array_.unwritten() == std::ssize(region());
  }
  void copy(std::byte* to, const std::byte* from) const {
    const std::size_t first = is_bare() ? array_.first_byte() : 0;
    const std::size_t end = is_bare() ? array_.end_byte() : array_.storage().size();
    if (first < end) accelerator_.copy(to + first, from + first, end - first);
  }

  Accelerator& accelerator_;
  HostArray& array_;
  Accelerator::Memory memory_;
};

}  // namespace softlight::test
