// The free choices of a plan: what the tuner sweeps, and what the planner looks up.
#pragma once

#include "cuda/device/plan.hpp"

namespace softlight::cuda {

inline constexpr int max_packs = 32;  // also bounds the additions that a thread makes in a row
inline constexpr int max_threads = 1024;
inline constexpr int max_across = 128;

/// See Plan for the terms. All numbers but `kept` and `tile_packs` are powers of two.
struct Geometry {
  Schedule schedule = Schedule::resident;
  int members = 1;
  int threads = 128;  // a larger team makes a larger block
  int cluster = 1;
  int kept = max_packs;  // the most packs to keep in registers; the rest are parked
  int across = 1;
  int vector = 1;
  int repeats = 1;
  /// Above 0 for the split schedule: the packs that a thread takes at a time, and the blocks to
  /// launch for each multiprocessor; or in the finish stage, the tiles for each block.
  int tile_packs = 0;
  int split_blocks = 0;

  bool operator==(const Geometry&) const = default;
};

}  // namespace softlight::cuda
