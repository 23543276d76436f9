// The divergence kernels of an instruction set. Like cpu/kernels.hpp, this holds plain data only.
#pragma once

#include "cpu/family_kernels.hpp"
#include "cpu/kernels.hpp"
#include "families/divergence/maths/divergence.hpp"

namespace softlight::cpu {

/// A panel's rows. Each line has a number for each row, and is padded to whole vectors.
struct DivergenceLines {
  ops::DivergenceNumbers<double> numbers;
  std::int64_t rows;
  PerRow coldness;
  Block records;            ///< A line for each field of an ops::DivergenceRecord.
  ops::Both<double*> sums;  ///< Of the weights, and later of the terms.
  void* witness;
  void* values;
  const void* upstream;
  double mean_factor;
};

struct TilePair {
  std::int64_t width;
  ops::Both<Block> scores;
  ops::Both<Prefetch> next;
  ops::Both<Block> results;  ///< With no data for a gradient that is not wanted.
};

/// The kernels, in the order in which they run.
struct DivergenceKernels {
  /// Raises the pivots to the tile's largest scores.
  void (*raise)(const TilePair& tile, const DivergenceLines& lines);
  void (*add_weights)(const TilePair& tile, const DivergenceLines& lines);
  /// Makes records of the pivots and the sums.
  void (*start_records)(const DivergenceLines& lines);
  void (*add_terms)(const TilePair& tile, const DivergenceLines& lines);
  /// Gives the records their parts, and the rows their values.
  void (*end_records)(const DivergenceLines& lines);
  void (*emit)(const TilePair& tile, const DivergenceLines& lines);
};

using DivergenceTable = const DivergenceKernels& (*)(ops::DivergenceKind kind, Lanes lanes,
                                                     bool in_f64);

SOFTLIGHT_DECLARE_KERNELS(DivergenceTable, divergence_kernels)

}  // namespace softlight::cpu
