// The scores of a problem, tile by tile, for a family that has kernels of its own. Strides, types
// and the score options end here.
#pragma once

#include <optional>

#include "cpu/backend.hpp"
#include "cpu/elements.hpp"
#include "cpu/job.hpp"

namespace softlight::cpu {

/// What the threads share. The problem's formula is logsumexp, or logsumexp_grad if `out` gets a
/// gradient, and its `chain` is 1. Its rows have one axis. `plan` may be that of another problem of
/// the same shape.
class ScoreJob {
 public:
  ScoreJob(const Problem& problem, const Plan& plan, const InstructionSet& set);
  ScoreJob(const ScoreJob&) = delete;
  ScoreJob& operator=(const ScoreJob&) = delete;

  [[nodiscard]] const Job& job() const { return job_; }

 private:
  const Kernels& kernels_;
  Problem problem_;
  Plan plan_;
  RecipeKernels recipe_;
  Access access_;
  Job job_;
};

/// One thread's access to the tiles of a ScoreJob.
class ScoreTiles {
 public:
  explicit ScoreTiles(const ScoreJob& shared)
      : job_(shared.job()), rows_(job_), elements_(job_, rows_) {}
  ~ScoreTiles();
  ScoreTiles(const ScoreTiles&) = delete;
  ScoreTiles& operator=(const ScoreTiles&) = delete;

  void lay_out(Layout& layout);

  /// Moves to panel `index`.
  const Panel& start(std::int64_t index);
  /// The panel's temperatures, and its values of `grad_lse`.
  [[nodiscard]] const Numbers& numbers() const { return rows_.numbers(); }

  /// Only the `span` of a window has scores. All else is excluded.
  struct Loaded {
    Window window;
    Window span;
    Block scores;
    Prefetch next;  ///< Of the tile after this one.
  };

  /// The result is valid until the next `load`. Reloading a row's only tile costs nothing.
  const Loaded& load(std::int64_t tile);

  /// These act on the loaded span. `position` counts from its start.
  template <class Real>
  [[nodiscard]] bool includes(std::int64_t row, std::int64_t position) const {
    return elements_.includes<Real>(row, position);
  }
  Block load_grad();

  /// Where the results of the loaded span go. That may be where its scores are.
  [[nodiscard]] Block results() const;
  /// Writes the whole window to `out`. An excluded element gets its row's value in `fills`, or else
  /// 0. A gradient is multiplied by the slope of the softcap.
  void store(Block fills = {});

 private:
  const Job& job_;
  RowOperands rows_;
  Elements elements_;
  Panel panel_{};
  std::optional<Loaded> loaded_;
  Block source_{};
  Block grad_{};
  Block results_{};
};

}  // namespace softlight::cpu
