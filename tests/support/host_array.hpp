// An array in host memory whose surroundings and gaps are poisoned.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "softlight/view.hpp"
#include "support/layout.hpp"
#include "support/numbers.hpp"

namespace softlight::test {

/// The poison is a NaN in every float type, so a stray read spoils a result. Elements start as
/// poison too.
class HostArray {
 public:
  HostArray(DType dtype, const Shape& shape, const Layout& layout = {});

  /// Rounds to the array's type. Where elements share an address, the last one wins.
  void assign(const Values& values);
  [[nodiscard]] Values values() const;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// All of the array's memory, guards included. It starts at a multiple of 256 bytes.
  [[nodiscard]] std::span<std::byte> storage() { return std::as_writable_bytes(std::span(pages_)); }
  [[nodiscard]] std::span<const std::byte> storage() const {
    return std::as_bytes(std::span(pages_));
  }
  /// The bytes from the lowest element to the end of the highest, as offsets into `storage()`.
  [[nodiscard]] std::size_t first_byte() const { return first_byte_; }
  [[nodiscard]] std::size_t end_byte() const { return end_byte_; }

  [[nodiscard]] View view() { return view_in(storage().data()); }
  /// The view into a copy of `storage()`, on a GPU say.
  [[nodiscard]] View view_in(std::byte* copy) const;

  /// Whether every byte outside the elements still holds poison.
  [[nodiscard]] bool guards_intact() const;
  /// How many elements still hold poison.
  [[nodiscard]] std::int64_t unwritten() const;
  [[nodiscard]] bool same_bytes(const HostArray& other) const;

 private:
  struct alignas(256) Page {
    std::array<std::uint16_t, 128> words;
  };

  /// Calls `visit` with the place in `storage()` of each element, in row-major order.
  template <class Visit>
  void for_each_place(const Visit& visit) const;

  DType dtype_;
  Shape shape_;
  Shape strides_;
  std::size_t first_byte_ = 0;
  std::size_t origin_byte_ = 0;
  std::size_t end_byte_ = 0;
  std::vector<Page> pages_;
};

}  // namespace softlight::test
