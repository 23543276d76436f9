// What a selection's kernel is compiled for, what it is told at launch, and its shared memory.
#pragma once

#include "cuda/device/arguments.hpp"
#include "cuda/device/multipass_layout.hpp"
#include "families/selection/maths/selection.hpp"

namespace softlight::cuda {

/// The compile-time choices that the Plan lacks.
struct SelectionWork {
  /// The steps that some row may take.
  bool by_rank;  // `top_k`, or any step that comes down to the first element alone
  bool by_k;     // a `top_k` over 1
  bool by_p;
  bool by_min_p;
  bool log;
  bool renormalizes;
  bool wants_raw;
  /// topk_softmax has room for 2^winner_bits winners.
  unsigned char winner_bits;

  /// Whether the cut must be searched for. If not, the candidates are all equal.
  [[nodiscard]] constexpr bool searches() const { return by_k || by_p; }
};

template <class Rows>
struct SelectionArguments {
  selection::Numbers<float> narrow;
  selection::Numbers<double> wide;
  selection::Settings settings;
  int mass_bits;  // a weight of 1 has a mass of 2 to this power
  Rows rows;
};

/// The low bits that are 0 in every score, as in a 16-bit value that nothing has rounded.
constexpr int idle_bits(const Plan& plan) {
  const bool is_stored = !plan.capped && !plan.has(ops::bias) && !plan.has(ops::second_bias);
  const int wider = plan.real == Type::f64 ? 29 : 0;
  const Type type = plan.type[ops::source];
  if (!is_stored || type == Type::f64) return 0;
  return wider + (type == Type::bf16 ? 16 : type == Type::f16 ? 13 : 0);
}

/// f32 has no use for more bits in a mass.
inline constexpr int most_f32_mass_bits = 42;

/// A router's key has the index in its low bits.
inline constexpr int routed_index_bits = 13;

/// The shared memory of the kernels that cut a row, in bytes.
struct CutLayout {
  static constexpr int depth_bins = warp_size * warp_size;
  static constexpr int histogram_bytes = warp_size * 8;

  int capacity;    // of a thread's list of candidates, not counting one spare place
  int histograms;  // three, taken in turn
  int inboxes;     // two, each with a histogram from every block
  int lists;       // the counts of depths lie here first
  int winners;
  int winner_bytes;
  int total;

  constexpr CutLayout(const Plan& plan, const SelectionWork& work)
      : capacity(work.searches() ? capacity_of(plan) : 2),
        histograms(MultipassLayout(plan).total),
        inboxes(histograms + 3 * histogram_bytes),
        lists(inboxes + (plan.cluster > 1 ? 2 * plan.cluster * histogram_bytes : 0)),
        winners(lists + list_bytes(plan, work, capacity)),
        winner_bytes(plan.narrow && plan.real == Type::f32 ? 8 : 16),
        total(winners + (winner_bytes << work.winner_bits)) {}

  /// A block that has its multiprocessor to itself has room for each lane to count depths in a bank
  /// of its own.
  static constexpr int count_copies(const Plan& plan, const SelectionWork& work) {
    return plan.threads == depth_bins && work.by_p ? warp_size : 1;
  }

 private:
  /// Even a short piece needs room, since a vocabulary has its likeliest classes side by side.
  static constexpr int capacity_of(const Plan& plan) {
    const int least = 64 / size_of(plan.real) - 1;
    const int share = 3 + plan.parked * plan.vector / 12;
    return share > least ? share : least;
  }

  static constexpr int list_bytes(const Plan& plan, const SelectionWork& work, int capacity) {
    const int bytes = (capacity + 1) * plan.threads * size_of(plan.real);
    if (!work.searches()) return work.by_rank || work.by_min_p ? bytes : 0;
    const int count_bytes = 4 * (depth_bins + 4) * count_copies(plan, work);
    return bytes > count_bytes ? bytes : count_bytes;
  }
};

}  // namespace softlight::cuda
