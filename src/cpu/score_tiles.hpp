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

/// One thread's way to them.
class ScoreTiles {
 public:
  explicit ScoreTiles(const ScoreJob& shared)
      : job_(shared.job()), rows_(job_), elements_(job_, rows_) {}
  ~ScoreTiles();
  ScoreTiles(const ScoreTiles&) = delete;
  ScoreTiles& operator=(const ScoreTiles&) = delete;

  void lay_out(Layout& layout);

  /// Turns to the panel of that number.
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

  /// It holds until the next `load`, which costs nothing if the row has just this one tile.
  const Loaded& load(std::int64_t tile);

  /// These are about the loaded span, from whose start `position` counts.
  template <class Real>
  [[nodiscard]] bool includes(std::int64_t row, std::int64_t position) const {
    return elements_.includes<Real>(row, position);
  }
  Block load_grad();

  /// Where the results of the loaded span go. That may be where its scores are.
  [[nodiscard]] Block results() const;
  /// Writes the whole window to `out`: for an excluded element its row's number in the line
  /// `fills`, or else 0; and a gradient times the slope of its cap.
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
