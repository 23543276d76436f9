// One row of a panel at a time, as runs of scores. A pass over a long row loads its tiles again, so
// no thread holds more than a tile.
#pragma once

#include <cmath>
#include <limits>

#include "cpu/score_tiles.hpp"
#include "families/selection/cpu/kernels.hpp"

namespace softlight::cpu {

/// An element in rank order. It also stands for a cut: this element and those before it are kept.
template <class Real>
struct Ranked {
  Real score = std::numeric_limits<Real>::lowest();
  std::int64_t position = std::numeric_limits<std::int64_t>::max();

  bool operator<(const Ranked& other) const {
    return score > other.score || (score == other.score && position < other.position);
  }
};

template <class Real>
Real just_above(Real score) {
  return std::nextafter(score, std::numeric_limits<Real>::infinity());
}

/// A panel of several rows must have one tile.
template <class Real>
class ScoreRow {
 public:
  struct Piece {
    Run<Real> run;
    std::int64_t begin;
  };

  explicit ScoreRow(const ScoreJob& shared) : job_(shared.job()), tiles_(shared) {}

  /// The length of a line that can hold any piece.
  [[nodiscard]] std::int64_t room() const { return job_.plan.tile_width + 2 * job_.kernels.lanes; }
  [[nodiscard]] std::int64_t width() const { return job_.problem.width; }
  [[nodiscard]] std::int64_t tiles() const { return job_.plan.tiles; }

  void lay_out(Layout& layout) {
    tiles_.lay_out(layout);
    for (Real** line : {&scores_, &upstream_, &results_})
      *line = static_cast<Real*>(layout.take(1, room()).data);
    fills_ = layout.take(1, round_up(job_.plan.panel_rows, job_.kernels.lanes));
  }

  void start(std::int64_t panel) {
    rows_ = tiles_.start(panel).rows;
    grad_ = {};
  }
  void turn_to(std::int64_t row) { row_ = row; }

  /// The piece is valid until the next `load`. Positions outside every piece are excluded.
  Piece load(std::int64_t tile) {
    const ScoreTiles::Loaded& loaded = tiles_.load(tile);
    const auto count = static_cast<int>(loaded.span.width);
    return {{line_of(loaded.scores, count, scores_), count}, loaded.span.begin};
  }

  /// These two act on the loaded piece.
  [[nodiscard]] bool includes(int place) const {
    return tiles_.template includes<Real>(row_, place);
  }
  const Real* load_upstream(const Piece& piece) {
    if (grad_.data == nullptr || tiles() > 1) grad_ = tiles_.load_grad();
    return line_of(grad_, piece.run.count, upstream_);
  }

  /// Calls `visit(run, floor, place)` for the parts of a piece in which `cut` is a floor.
  template <class Visit>
  static void split(const Piece& piece, Ranked<Real> cut, const Visit& visit) {
    const auto [scores, count] = piece.run;
    const auto ties =
        static_cast<int>(std::clamp<std::int64_t>(cut.position - piece.begin, -1, count - 1) + 1);
    if (ties > 0) visit(Run<Real>{scores, ties}, cut.score, 0);
    if (ties < count) visit(Run<Real>{scores + ties, count - ties}, just_above(cut.score), ties);
  }

  /// Writes the row from `emit(piece, to)`, with `fill` for what is excluded. Rows go in order.
  template <class Emit>
  void write(Real fill, const Emit& emit) {
    static_cast<Real*>(fills_.data)[row_] = fill;
    for (std::int64_t tile = 0; tile < tiles(); ++tile) {
      const Piece piece = load(tile);
      const Block results = tiles_.results();
      if (piece.run.count > 0)
        emit(piece, job_.along() ? &job_.element<Real>(results, row_, 0) : results_);
      for (int place = 0; !job_.along() && place < piece.run.count; ++place) {
        job_.element<Real>(results, row_, place) = results_[place];
      }
      if (row_ + 1 == rows_) tiles_.store(fills_);
    }
  }

 private:
  const Real* line_of(Block block, int count, Real* buffer) const {
    if (job_.along()) return &job_.element<Real>(block, row_, 0);
    for (int place = 0; place < count; ++place)
      buffer[place] = job_.element<Real>(block, row_, place);
    return buffer;
  }

  const Job& job_;
  ScoreTiles tiles_;
  std::int64_t rows_ = 0;
  std::int64_t row_ = 0;
  Block grad_{};  // loaded by the first row of the panel that needs it
  Block fills_{};
  // For rows that lie across the lanes.
  Real* scores_ = nullptr;
  Real* upstream_ = nullptr;
  Real* results_ = nullptr;
};

}  // namespace softlight::cpu
