// A row's state as it travels through shared memory, across a cluster or through the workspace.
#pragma once

#include "cuda/device/math.cuh"
#include "cuda/device/pack.cuh"

namespace softlight::cuda {

/// Merges `load(0)` to `load(count - 1)`. Loading them twice, first for the maximum, rescales each
/// only once.
template <Plan plan, class Count, class Load>
SOFTLIGHT_INLINE auto merge_states(Count count, const ops::Coefficients<RealOf<plan>>& numbers,
                                   const Load& load) {
  using Row = RowOf<plan>;
  auto total = Row::start();
  if constexpr (plan.recipe.reads_scores()) {
    SOFTLIGHT_UNROLL_BY(4)
    for (Count index = 0; index < count; ++index) total.max = ptx::max(total.max, load(index).max);
  }
  SOFTLIGHT_UNROLL_BY(4)
  for (Count index = 0; index < count; ++index) {
    total = Row::join(total, Row::rebase(load(index), total.max, numbers));
  }
  return total;
}

template <Plan plan>
class Wire {
 public:
  using Real = RealOf<plan>;
  using Row = RowOf<plan>;
  using State = ops::State<Real>;
  static constexpr int bytes = plan.wire_bytes();

  template <class Address>
  static SOFTLIGHT_INLINE void store(Address to, const State& state) {
    SOFTLIGHT_UNROLL
    for (int chunk = 0; chunk < chunks; ++chunk) {
      ptx::store(to + chunk * Chunk::bytes, encode(state, chunk).words);
    }
  }

  static SOFTLIGHT_INLINE void send(int rank, SharedAddress to, SharedAddress mailbox,
                                    const State& state) {
    SOFTLIGHT_UNROLL
    for (int chunk = 0; chunk < chunks; ++chunk) {
      ptx::send(rank, to + chunk * Chunk::bytes, mailbox, encode(state, chunk).words);
    }
  }

  template <class Address>
  static SOFTLIGHT_INLINE State load(Address from) {
    Chunk loaded[chunks];
    SOFTLIGHT_UNROLL
    for (int chunk = 0; chunk < chunks; ++chunk) {
      loaded[chunk] = {ptx::load<Chunk::bytes>(from + chunk * Chunk::bytes)};
    }
    State state = Row::start();
    ops::for_each_field<plan.recipe>([&](ops::Field field, int place) SOFTLIGHT_LAMBDA {
      state[field] = loaded[place / chunk_fields].get(place % chunk_fields);
    });
    return state;
  }

  /// Merges `count` stored states that lie `pitch` bytes apart.
  template <class Address>
  static SOFTLIGHT_INLINE State merge(Address from, int pitch, int count,
                                      const ops::Coefficients<Real>& numbers) {
    return merge_states<plan>(
        count, numbers, [&](int index) SOFTLIGHT_LAMBDA { return load(from + index * pitch); });
  }

 private:
  static constexpr int chunks = (bytes - 1) / pack_bytes + 1;
  static constexpr int chunk_fields = plan.wire_fields() / chunks;
  using Chunk = Pack<plan.real, chunk_fields>;

  static SOFTLIGHT_INLINE Chunk encode(State state, int chunk) {
    Real values[chunk_fields] = {};
    ops::for_each_field<plan.recipe>([&](ops::Field field, int place) SOFTLIGHT_LAMBDA {
      if (place / chunk_fields == chunk) values[place % chunk_fields] = state[field];
    });
    return Chunk::rounded(values);
  }
};

}  // namespace softlight::cuda
