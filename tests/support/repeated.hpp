// Arrays too large to fill or check from the host: a small pattern is repeated along one axis, and
// the copies at the ends and around the powers of two where 32 bits run out are checked.
#pragma once

#include <algorithm>
#include <bit>
#include <set>
#include <sstream>
#include <string>

#include "support/dropout.hpp"
#include "support/random.hpp"
#include "support/reference.hpp"
#include "support/targets.hpp"

namespace softlight::test {

/// The GPU, and with more effort the CPU too, where a test takes up to 10 GB.
inline std::vector<Target> huge_targets() {
  std::vector<Target> targets{{"gpu", Machine::gpu}};
  if (effort() > 1) targets.push_back(cpu_target());
  return targets;
}

/// Enough copies of `shape` to pass `count` elements. Where they lengthen the rows, it is a power
/// of two, since dividing by one changes no digit of a result.
inline std::int64_t repeats_beyond(std::int64_t count, const Shape& shape, bool rows_grow) {
  const std::int64_t whole = count / count_of(shape);
  return rows_grow ? std::int64_t{1} << std::bit_width<std::uint64_t>(whole) : whole + 3;
}

/// A huge array of slabs, each of which repeats one run of elements.
class Repeated {
 public:
  /// `pattern` is row-major.
  Repeated(Accelerator& accelerator, HostArray pattern, int axis, std::int64_t repeats)
      : accelerator_(accelerator),
        pattern_(std::move(pattern)),
        shape_(pattern_.shape()),
        repeats_(repeats),
        run_(count_of(Shape(shape_.begin() + axis, shape_.end()))),
        run_bytes_(run_ * format_of(pattern_.dtype()).bytes),
        slabs_(count_of(shape_) / run_),
        memory_(accelerator.allocate(slabs_ * repeats * run_bytes_)) {
    shape_[axis] *= repeats;
    for (std::int64_t slab = 0; slab < slabs_; ++slab) {
      accelerator_.copy(at(slab, 0), run_of(pattern_, slab), run_bytes_);
      for (std::int64_t done = 1; done < repeats_; done *= 2) {
        accelerator_.copy(at(slab, done), at(slab, 0),
                          std::min(done, repeats_ - done) * run_bytes_);
      }
    }
  }

  [[nodiscard]] View view() const { return view_as(shape_); }
  [[nodiscard]] View view_as(const Shape& shape) const {
    return {memory_.get(), pattern_.dtype(), Dims(shape)};
  }
  [[nodiscard]] std::span<std::byte> region() const { return {at(0, 0), at(slabs_, 0)}; }

  /// Returns a fault, or "" if the copies hold `share` times `allowed`, and 0 where `dropout`
  /// drops.
  [[nodiscard]] std::string judge(const std::vector<Allowed>& allowed, double share = 1,
                                  double dropout = 0, const Philox& seed = {}) const {
    for (const std::int64_t repeat : telling_repeats()) {
      const Values values = fetch(repeat);
      for (std::int64_t slab = 0; slab < slabs_; ++slab) {
        const std::int64_t first = (slab * repeats_ + repeat) * run_;
        const Values kept = drawn_mask(seed, dropout, run_, first);
        for (std::int64_t step = 0; step < run_; ++step) {
          const double value = values[slab * run_ + step];
          const Allowed& right = allowed[slab * run_ + step];
          if (kept[step] == 0 ? value == 0 : right.admits(value / share)) continue;
          std::ostringstream fault;
          fault << "element " << first + step << " of " << count_of(shape_) << " is " << value
                << ", not " << right.exact * share * kept[step];
          return fault.str();
        }
      }
    }
    return "";
  }

 private:
  [[nodiscard]] std::set<std::int64_t> telling_repeats() const {
    std::set<std::int64_t> found;
    for (const std::int64_t element : Shape{0, 1LL << 30, 1LL << 31, 1LL << 32}) {
      for (const int beside : {-1, 0, 1}) {
        found.insert((element / run_ + beside + repeats_) % repeats_);
      }
    }
    return found;
  }

  [[nodiscard]] Values fetch(std::int64_t repeat) const {
    HostArray copy = pattern_;
    for (std::int64_t slab = 0; slab < slabs_; ++slab) {
      accelerator_.copy(run_of(copy, slab), at(slab, repeat), run_bytes_);
    }
    return copy.values();
  }

  [[nodiscard]] std::byte* at(std::int64_t slab, std::int64_t repeat) const {
    return memory_.get() + (slab * repeats_ + repeat) * run_bytes_;
  }
  [[nodiscard]] std::byte* run_of(HostArray& pattern, std::int64_t slab) const {
    return static_cast<std::byte*>(pattern.view().data) + slab * run_bytes_;
  }

  Accelerator& accelerator_;
  HostArray pattern_;
  Shape shape_;
  std::int64_t repeats_;
  std::int64_t run_;
  std::int64_t run_bytes_;
  std::int64_t slabs_;
  Accelerator::Memory memory_;
};

/// Runs `body`. Returns the error if the GPU has too little memory, so that the test can skip.
template <class Body>
std::string lack_of_memory_in(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::memory) throw;
    return error.what();
  }
  return "";
}

}  // namespace softlight::test
