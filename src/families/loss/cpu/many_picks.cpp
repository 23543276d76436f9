#include "families/loss/cpu/many_picks.hpp"

#include <algorithm>
#include <array>

#include "cpu/plan.hpp"
#include "families/loss/cpu/host_row.hpp"

namespace softlight::cpu {
namespace {

using ops::LossRows;

class ManyPicks : HostRow {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): `load` fills the lines
  ManyPicks(const LossRows& job, std::int64_t row)
      : HostRow(job, row, job.picks.count), kernels_(*chosen_instruction_set().f64) {
    for (std::int64_t pick = 0; counted_ == 0 && pick < job.picks.count; ++pick) {
      if (class_of(pick) != job.picks.ignore_index) counted_ = 1;
    }
    const auto settled = whole();
    lines_ = {.row = {settled.elements.max, settled.live, settled.fill, settled.shift,
                      settled.ratio, settled.total, settled.rest},
              .numbers = numbers_,
              .weighs_scores = job.recipe.weighs_scores,
              .count = 0,
              .targets = targets_.data(),
              .scores = nullptr,
              .values = values_.data()};
  }

  void store_values() {
    forward();
    const ops::RowArray& value = job_.arrays[LossRows::value];
    for (std::int64_t first = 0; first < job_.picks.count; first += chunk) {
      load(first);
      if (job_.state.data != nullptr) {
        std::copy_n(lines_.scores, lines_.count, scores_in(job_.state) + first);
      }
      kernels_.picks.values(lines_);
      HostMemory::mover(value).store({values_.data(), chunk}, picks_of(LossRows::value, first));
    }
  }

  /// The gradient at a peak depends on all the picks, so a row that picks one takes a second pass.
  void store_gradients() {
    std::array<double, 3> pulls{};
    const bool picks_a_peak = store_factors(0, pulls.data());
    const double at_peak = backward({pulls[0], pulls[1], pulls[2]});
    if (picks_a_peak) store_factors(at_peak, pulls.data());
  }

 private:
  static constexpr std::int64_t chunk = 512;
  using Line = std::array<double, chunk>;

  [[nodiscard]] Region picks_of(LossRows::Array array, std::int64_t first) const {
    const ops::RowArray& of = job_.arrays[array];
    return HostMemory::region(of, offset(array, first), lines_.count, of.stride);
  }

  [[nodiscard]] double* scores_in(const ops::RowArray& records) const {
    return &HostMemory::at<double>(records, (row_ + 1) * job_.record_size - job_.picks.count);
  }

  bool store_factors(double at_peak, double* pulls) {
    const std::int64_t record = row_ * ops::pick_factor_place(job_.picks.count);
    bool picks_a_peak = false;
    for (std::int64_t first = 0; first < job_.picks.count; first += chunk) {
      load(first);
      picks_a_peak |= kernels_.picks.factors(lines_, at_peak, factors_.data(), pulls);
      const Region to = HostMemory::region(job_.factors, record + ops::pick_factor_place(first),
                                           2 * lines_.count);
      HostMemory::mover(job_.factors).store({factors_.data(), 2 * chunk}, to);
    }
    return picks_a_peak;
  }

  void load(std::int64_t first) {
    const std::int64_t count = lines_.count =
        std::min<std::int64_t>(chunk, job_.picks.count - first);
    const std::int64_t padding = round_up(count, kernels_.lanes) - count;
    const bool narrow = job_.arrays[LossRows::classes].type == ops::Stored::i32;
    (narrow ? kernels_.loss.load_i32_targets : kernels_.loss.load_i64_targets)(
        picks_of(LossRows::classes, first), job_.picks.ignore_index, targets_.data());
    std::fill(targets_.data() + (kept_ ? count : 0), targets_.data() + count + padding, -1);

    lines_.scores = scores_in(job_.partials) + first;
    if (job_.records.shards > 1 || padding > 0) {
      for (std::int64_t pick = 0; pick < count; ++pick) scores_[pick] = score_of(first + pick);
      std::fill_n(scores_.data() + count, padding, 0);
      lines_.scores = scores_.data();
    }

    if (!job_.recipe.is_backward()) return;
    const std::int64_t given = has(LossRows::value) ? count : 0;
    std::fill_n(values_.data() + given, count + padding - given, 0);
    if (given == 0) return;
    HostMemory::mover(job_.arrays[LossRows::value])
        .load(picks_of(LossRows::value, first), {values_.data(), chunk});
  }

  const Kernels& kernels_;
  PickLines lines_{};
  alignas(cache_line_bytes) Line targets_;
  Line scores_;
  Line values_;
  std::array<double, 2 * chunk> factors_;
};

}  // namespace

void run_many_picks(const LossRows& job, std::int64_t row) {
  ManyPicks picks(job, row);
  job.recipe.is_backward() ? picks.store_gradients() : picks.store_values();
}

}  // namespace softlight::cpu
