// Plans and launches the multipass schedule; see device/multipass.cuh.
#pragma once

#include <functional>
#include <string>

#include "cuda/device/multipass_layout.hpp"
#include "cuda/runner.hpp"

namespace softlight::cuda {

/// The free choices of a multipass plan. Members that Geometry has too mean the same here.
struct Spread {
  int vector = 1;
  int members = 1;
  int across = 1;
  int cluster = 1;
  bool parks = false;
};

/// What a family's kernel wants. The defaults suit a kernel that has work for every pass.
struct Appetite {
  int thread_bytes = 320;  // the most of a row that a thread should hold
  int block_threads = 128;
  /// The most threads that share a multiprocessor's registers. f64 gets half as many.
  int resident_threads = 1024;
  /// The blocks of a large cluster wait long for each other. Unless this is 0, a row that they
  /// would park is read again instead, by blocks of this many threads. Very few rows are still
  /// parked.
  int rereading_threads = 0;
  /// Give a reread row as many threads as a parked one. Few rows are then in progress at once, and
  /// the L2 cache holds them.
  bool rereads_from_cache = false;
  /// Each row needs whole warps, in blocks of its own.
  bool own_blocks = false;
  /// The shared memory that the kernel needs beyond the schedule's.
  std::function<int(const Plan&)> own_bytes = [](const Plan&) { return 0; };
};

class Multipass {
 public:
  /// In the finish stage a kernel makes one pass and no exchange, so a row may have any number of
  /// blocks. Tests may force a spread that the device allows.
  Multipass(const Problem& problem, const DeviceInfo& device, const Appetite& appetite = {},
            const Spread* forced = nullptr);

  /// In this plan, `packs` is how many a thread fetches at once, and `parked` how many it can hold.
  [[nodiscard]] const Plan& plan() const { return plan_; }
  void set_quick_cap(bool is_quick) { plan_.quick_cap = is_quick; }
  /// The number of groups of rows. The rows of a group share their blocks.
  [[nodiscard]] std::int64_t groups() const { return groups_; }
  [[nodiscard]] std::string describe() const;

  /// `text` follows `header` and the constant `plan`, and names a class `Kernel`, with the
  /// function `run(const Kernel::Given&)`.
  [[nodiscard]] KernelSource source(const std::string& name, const std::string& header,
                                    const std::string& text) const;

  /// `rows` is the last member of the kernel's `arguments`, and is filled in here.
  void launch(const Kernel& kernel, const void* arguments, HostArguments& rows, void* stream) const;

 private:
  const Problem& problem_;
  const DeviceInfo& device_;
  Plan plan_;
  std::int64_t piece_ = 0;
  std::int64_t groups_ = 0;
  int parts_ = 1;  // blocks for each group
  int shared_bytes_ = 0;
};

}  // namespace softlight::cuda
