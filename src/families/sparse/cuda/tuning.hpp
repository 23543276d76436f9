// The tile sizes of the sparse schedules.
#pragma once

namespace softlight::cuda::segmented {

/// The defaults were the fastest on an H100, for graphs of 2^21 to 2^24 entries.
///
/// Threads come in powers of two, from 32 on. A run is the entries that a thread holds at once.
struct Tuning {
  // The segments schedule. Its run is odd, and under 30.
  int threads = 256;
  int run = 21;  // at most
  int registers = 80;
  int merge_threads = 256;
  int finish_threads = 128;
  int finish_run = 4;

  // The scatter schedule.
  int scatter_threads = 256;
  int scatter_run = 4;
  int scatter_registers = 40;

  int sort_run = 16;  // for 4-byte keys and entry numbers; half of it for wider ones

  /// From this many elements on, the GPU checks whether ids are sorted. Under it, the added
  /// launches cost more than sorted ids would save.
  int checked_elements = 1 << 22;

  // Buckets, which the scatter schedule takes from this many entries on.
  int bucket_entries = 1 << 20;
  int fill_threads = 1024;
  int fill_run = 8;
  int piece_threads = 512;
  int piece_run = 8;
  int piece_bits = 15;  // at most

  /// Values of fewer bytes stay in the L2 cache, so they can be read in any order at no cost.
  int cached_bytes = 32 << 20;
};

}  // namespace softlight::cuda::segmented
