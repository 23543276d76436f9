// Moves a tile through shared memory, so that neighbouring threads touch neighbouring addresses in
// global memory while each works on a run of entries. An odd run spreads them over the banks.
#pragma once

#include "families/sparse/device/values.cuh"

namespace softlight::cuda::segmented {

SOFTLIGHT_INLINE bool starts_a_pack(const char* address) {
  return reinterpret_cast<Wide>(address) % pack_bytes == 0;
}

/// Starts to copy `count` elements, of at most `most`, from an address that starts a pack.
template <int threads, int size, int most>
SOFTLIGHT_INLINE void fetch_run(SharedAddress to, const char* from, int count, int thread) {
  const int in_packs = count * size & -pack_bytes;
  const int left = ptx::pin(in_packs - thread * pack_bytes);
  const SharedAddress own_to = ptx::pin(to + thread * pack_bytes);
  const char* const own_from = ptx::pin(from + thread * pack_bytes);
  SOFTLIGHT_UNROLL
  for (int start = 0; start < most * size; start += threads * pack_bytes) {
    if (start < left) ptx::copy_async<pack_bytes>(own_to + start, own_from + start);
  }
  const int rest = in_packs + thread * size;
  if (rest < count * size) ptx::copy_async<size>(to + rest, from + rest);
}

template <Plan plan>
class Tile : public Lane<plan> {
 public:
  using Real = RealOf<plan>;

  Index first;  // entry
  int count;

  SOFTLIGHT_INLINE explicit Tile(const SegmentArguments& arguments)
      : Lane<plan>(block_of(arguments), arguments.values),
        first(this->tile * plan.tile()),
        count(static_cast<int>(lesser<Index>(arguments.values.entries - first, plan.tile()))),
        order_(arguments.groups.order) {}

  /// Starts the copies of the inputs.
  SOFTLIGHT_INLINE void fetch() const {
    const Places places = find(0, count);
    fetch<ops::source>(places);
    if constexpr (plan.has(ops::grad)) fetch<ops::grad>(places);
  }

  /// Entry `index` of the member's run.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE Real get(int index) const {
    if constexpr (plan.has(operand)) {
      constexpr Type type = plan.type[operand];
      const SharedAddress address = slot<operand>(this->member * run + index);
      return widened<type, Real>(ptx::load<size_of(type)>(address, has_slot()));
    } else {
      return 0;
    }
  }

  SOFTLIGHT_INLINE void put(int index, Real result) const {
    const SharedAddress address = slot<ops::out>(this->member * run + index);
    if (has_slot()) ptx::store(address, rounded<plan.type[ops::out]>(result));
  }

  /// Writes the results of the tile's entries from `begin` to before `end`.
  SOFTLIGHT_INLINE void deliver(int begin, int end) const {
    constexpr int size = size_of(plan.type[ops::out]);
    if (is_flat(ops::out)) return deliver_run(begin * width * size, end * width * size);
    const Places places = find(begin, end);
    Words<size> results[run];
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      results[index] = ptx::load<size>(slot<ops::out>(striped(index)), has_slot());
    }
    walk(ops::out, places, [&](int index, char* address) SOFTLIGHT_LAMBDA {
      if (places.wanted(index)) ptx::store(address, results[index]);
    });
  }

 private:
  static constexpr int run = plan.run;
  static constexpr int width = plan.width;
  static constexpr bool ordered = plan.order != Type::absent;

  /// The entries that a thread moves one by one.
  struct Places {
    WordOf<plan.order> entry[run];  // where there is an order
    unsigned mask;

    [[nodiscard]] SOFTLIGHT_INLINE bool wanted(int index) const {
      return (mask & (1U << index)) != 0;
    }
  };

  [[nodiscard]] SOFTLIGHT_INLINE int striped(int index) const {
    return this->member + index * plan.members();
  }

  [[nodiscard]] SOFTLIGHT_INLINE bool has_slot() const {
    return width == plan.across() || this->lane < width;
  }

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress area() const {
    constexpr int start = SharedParts(plan).values[operand];
    return this->shared + start;
  }

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress slot(int entry) const {
    constexpr int size = size_of(plan.type[operand]);
    return area<operand>() + (entry * width + this->lane) * size;
  }

  [[nodiscard]] SOFTLIGHT_INLINE char* run_start(ops::Operand operand) const {
    return this->bundle_start[operand] + first * this->values.entry_stride[operand];
  }

  [[nodiscard]] SOFTLIGHT_INLINE bool is_flat(ops::Operand operand) const {
    return !ordered && this->values.flat[operand] && starts_a_pack(run_start(operand));
  }

  [[nodiscard]] SOFTLIGHT_INLINE Places find(int begin, int end) const {
    const auto indices_before = [&](int entry) SOFTLIGHT_LAMBDA {
      const unsigned ahead = entry - this->member + plan.members() - 1;
      return (1U << (ahead / plan.members())) - 1U;
    };
    Places places{{}, this->live ? indices_before(end) & ~indices_before(begin) : 0U};
    if constexpr (ordered) {
      SOFTLIGHT_UNROLL
      for (int index = 0; index < run; ++index) {
        places.entry[index] =
            entry_at<plan.order>(order_, first + striped(index), places.wanted(index));
      }
      SOFTLIGHT_UNROLL
      for (int index = 0; index < run; ++index) {
        if (!within(places.entry[index], this->values.entries)) places.mask &= ~(1U << index);
      }
    }
    return places;
  }

  template <class Use>
  SOFTLIGHT_INLINE void walk(ops::Operand operand, const Places& places, const Use& use) const {
    const Index stride = this->values.entry_stride[operand];
    char* address = this->at(operand, ordered ? 0 : first + this->member);
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      use(index, ordered ? address + static_cast<Index>(places.entry[index]) * stride : address);
      if constexpr (!ordered) address = ptx::pin(address + plan.members() * stride);
    }
  }

  template <ops::Operand operand>
  SOFTLIGHT_INLINE void fetch(const Places& places) const {
    constexpr int size = size_of(plan.type[operand]);
    if (is_flat(operand)) {
      fetch_run<plan.threads(), size, plan.tile() * width>(area<operand>(), run_start(operand),
                                                           count * width, this->thread);
      return;
    }
    Words<size> loaded[run];
    walk(operand, places, [&](int index, const char* address) SOFTLIGHT_LAMBDA {
      loaded[index] = ptx::load<size>(address, places.wanted(index));
    });
    SOFTLIGHT_UNROLL
    for (int index = 0; index < run; ++index) {
      if (has_slot()) ptx::store(slot<operand>(striped(index)), loaded[index]);
    }
  }

  /// Bytes from `begin` to before `end`: whole packs, and single elements on either side.
  SOFTLIGHT_INLINE void deliver_run(int begin, int end) const {
    constexpr int size = size_of(plan.type[ops::out]);
    const SharedAddress from = area<ops::out>();
    char* const to = run_start(ops::out);
    const int low = lesser((begin + pack_bytes - 1) & -pack_bytes, end);
    const int high = greater(end & -pack_bytes, low);
    const int own = this->thread * pack_bytes;
    char* const own_to = ptx::pin(to + own);
    SOFTLIGHT_UNROLL
    for (int start = 0; start < plan.tile() * width * size; start += plan.threads() * pack_bytes) {
      const bool wanted =
          static_cast<unsigned>(own - low + start) < static_cast<unsigned>(high - low);
      const auto words = ptx::load<pack_bytes>(from + own + start, wanted);
      if (wanted) ptx::store(own_to + start, words);
    }
    const int front = begin + this->thread * size;
    const int edge = front < low ? front : front - low + high;
    if (edge < end) ptx::store(to + edge, ptx::load<size>(from + edge));
  }

  const char* order_;
};

}  // namespace softlight::cuda::segmented
