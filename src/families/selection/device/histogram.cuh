// A histogram over all threads of a row. Its sums are integers, so their order does not matter.
#pragma once

#include "cuda/device/exchange.cuh"
#include "families/selection/device/arguments.hpp"

namespace softlight::cuda {

using Mass = unsigned long long;

/// There is one bin for each lane of a warp.
template <Plan plan, SelectionWork work>
class Histogram {
 public:
  /// A barrier must come before the first `add`.
  SOFTLIGHT_INLINE Histogram() {
    if (thread() >= warp_size) return;
    ptx::store(bins(0) + 8 * thread(), Words<8>{});
    ptx::store(bins(1) + 8 * thread(), Words<8>{});
  }

  /// Shared memory has no quick atomics of 64 bits.
  SOFTLIGHT_INLINE void add(unsigned bin, Mass mass) const {
    const SharedAddress place = bins(turn_) + 8 * bin;
    const auto low = static_cast<unsigned>(mass);
    const unsigned carry = ptx::atomic_add(place, low) + low < low ? 1 : 0;
    const unsigned high = static_cast<unsigned>(mass >> 32) + carry;
    if (high != 0) ptx::atomic_add(place + 4, high);
  }

  /// Gives each lane the sum in its bin, and starts an empty histogram.
  SOFTLIGHT_INLINE Mass collect(Exchange<plan>& team) {
    ptx::sync_block();
    const Mass own = Parcel<Mass>::load(bins(turn_) + 8 * lane());
    // The previous histogram has been read by now, and the next one is empty already.
    if (thread() < warp_size)
      ptx::store(bins(turn_ == 0 ? 2 : turn_ - 1) + 8 * thread(), Words<8>{});
    turn_ = turn_ == 2 ? 0 : turn_ + 1;
    return over_blocks(team, own);
  }

  /// Sums each lane's value over the cluster's blocks. The value must be the same in all warps of a
  /// block, and a barrier must come first.
  static SOFTLIGHT_INLINE Mass over_blocks([[maybe_unused]] Exchange<plan>& team, Mass own) {
    constexpr int cluster = plan.cluster;
    if constexpr (cluster > 1) {
      constexpr int first = CutLayout(plan, work).inboxes;
      const auto entry = [](unsigned turn, int rank) SOFTLIGHT_LAMBDA {
        return ptx::shared_base() + first + (turn * cluster + rank) * bytes + 8 * lane();
      };
      const unsigned turn =
          team.round(cluster * bytes, [&](SharedAddress mailbox, unsigned now) SOFTLIGHT_LAMBDA {
            for (int to = static_cast<int>(thread() / warp_size); to < cluster;
                 to += plan.threads / warp_size) {
              Parcel<Mass>::of(own).send(to, entry(now, team.rank()), mailbox);
            }
          });
      own = 0;
      SOFTLIGHT_UNROLL
      for (int rank = 0; rank < cluster; ++rank) own += Parcel<Mass>::load(entry(turn, rank));
    }
    return own;
  }

 private:
  static constexpr int bytes = CutLayout::histogram_bytes;

  static SOFTLIGHT_INLINE unsigned thread() { return ptx::thread_index<plan.threads>(); }
  static SOFTLIGHT_INLINE unsigned lane() { return thread() % warp_size; }
  static SOFTLIGHT_INLINE SharedAddress bins(unsigned turn) {
    constexpr int first = CutLayout(plan, work).histograms;
    return ptx::shared_base() + first + turn * bytes;
  }

  unsigned turn_ = 0;
};

}  // namespace softlight::cuda
