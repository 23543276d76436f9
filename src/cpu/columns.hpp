// Plain calls on rows that lie side by side skip tiles: a kernel sweeps down the columns.
#pragma once

#include <cstdint>
#include <optional>

#include "core/problem.hpp"
#include "cpu/backend.hpp"
#include "cpu/kernels.hpp"

namespace softlight::cpu {

/// A *block* is the columns of the first batch axis. It is cut into *pieces* of a few columns,
/// which threads share with no effect on the results. Where those are too few to share, or very
/// long, it is also cut into *bands* of lines, by the shape alone.
class Columns {
 public:
  /// Empty if the problem needs tiles. Tiles round wide rows differently, so this choice must
  /// depend on neither addresses nor threads.
  static std::optional<Columns> of(const Problem& problem, const Kernels& kernels);

  void run(const Context& context, const InstructionSet& set) const;

 private:
  Columns(const Problem& problem, const Kernels& kernels, SweepKernel kernel);

  [[nodiscard]] bool streams() const;
  [[nodiscard]] bool suits_strips() const;
  [[nodiscard]] SweptArray array_at(ops::Operand operand, std::int64_t block, std::int64_t line,
                                    std::int64_t column) const;
  /// The distance from one band's states to the next band's.
  [[nodiscard]] std::int64_t states_pitch() const;
  void run_bands(const Context& context, int threads, Sweep sweep) const;
  /// Gives the finishes of columns [begin, end), counted over all blocks.
  void merge_bands(const Sweep& sweep, std::int64_t begin, std::int64_t end) const;
  void share(const Context& context, int threads, const Sweep& sweep) const;
  /// Pieces are counted along a band, then down the bands, then over the blocks.
  void run_pieces(const Sweep& common, std::int64_t first, std::int64_t last) const;

  const Problem& problem_;
  const Kernels& kernels_;
  SweepKernel kernel_;
  const Axis& lines_;
  std::int64_t fold_;  // columns to a row
  std::int64_t blocks_;
  std::int64_t block_columns_;
  std::int64_t piece_columns_;
  std::int64_t band_pieces_;  // the last takes what is left
  std::int64_t band_lines_;
  std::int64_t bands_;
};

}  // namespace softlight::cpu
