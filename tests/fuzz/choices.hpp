// A fuzzer's input as a run of choices. A zero byte, or none, always chooses what is usual, and so
// most inputs stay near a valid call and reach the kernels.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <span>

namespace softlight::fuzz {

class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {
    mischief_ = pick({0, 0, 1, 1, 4, 16});
  }

  std::uint8_t byte() {
    if (bytes_.empty()) return 0;
    const std::uint8_t first = bytes_.front();
    bytes_ = bytes_.subspan(1);
    return first;
  }
  /// From 0 to before `count`, which is at most 256.
  int below(int count) { return byte() % count; }
  bool one_in(int count) { return below(count) == count - 1; }
  template <class Item>
  Item pick(std::initializer_list<Item> items) {
    return items.begin()[below(static_cast<int>(items.size()))];
  }

  /// Whether to get the next thing wrong.
  bool spoils() { return byte() + mischief_ > 255; }

  std::int64_t integer(std::int64_t usual) {
    if (!spoils()) return usual;
    if (one_in(2)) return below(40) - 20;
    return pick<std::int64_t>({INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, 1LL << 32, 1LL << 62});
  }
  std::int32_t constant(int usual) { return static_cast<std::int32_t>(integer(usual)); }

  double special() {
    using Limits = std::numeric_limits<double>;
    return pick({0.0, 1.0, Limits::infinity(), Limits::quiet_NaN(), Limits::max(),
                 Limits::denorm_min(), 3.4e38, 1e-40, 1e30, 65504.0}) *
           pick({1, -1});
  }
  double number(std::initializer_list<double> usual) { return spoils() ? special() : pick(usual); }

  /// A struct that starts with its size. Any smaller size is an older caller's.
  template <class Struct>
  void resize(Struct& given) {
    if (spoils()) given.size = one_in(4) ? SIZE_MAX : sizeof given * below(32) / 32;
  }

 private:
  std::span<const std::uint8_t> bytes_;
  int mischief_ = 0;
};

}  // namespace softlight::fuzz
