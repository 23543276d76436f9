// What a call computes (Options) and where it runs (Context). Both grow only at the end, so
// designated initialisers keep compiling.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <variant>

#include "softlight/view.hpp"

namespace softlight {

/// The axes that make up a row. Negative numbers count from the last axis.
class Axes {
 public:
  Axes(std::int64_t axis) : list_{axis} {}
  Axes(std::initializer_list<std::int64_t> axes) : list_(axes) {}
  Axes(const Dims& axes) : list_(axes) {}
  static Axes all() {
    Axes axes{Dims{}};
    axes.all_ = true;
    return axes;
  }

  [[nodiscard]] bool is_all() const { return all_; }
  [[nodiscard]] const Dims& list() const { return list_; }

 private:
  Dims list_;
  bool all_ = false;
};

/// What a row gives that includes nothing, or nothing but -inf.
enum class Empty : std::uint8_t { zero, nan };

/// What becomes of the values of a loss, which has one for each row.
enum class Reduction : std::uint8_t { mean, sum, none };

/// Query i includes the keys from i + diagonal - left to i + diagonal + right.
struct Window {
  std::int64_t left = 0;
  std::int64_t right = 0;
};

struct Philox {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

/// What decides which elements dropout keeps. An array is an i64 (seed, offset) on the device, a
/// boolean mask that broadcasts to x, or a u8 mask of one bit an element (see `dropout_mask`).
using Seed = std::variant<std::monostate, Philox, ConstView>;

/// Scores are `(cap(scale * x) + bias[0] + bias[1]) / temperature`. A per-row array is 0-d, or has
/// the shape of x with the axes of `dim` removed or of size 1; its axes of size 1 broadcast.
struct Options {
  Axes dim = -1;
  double scale = 1.0;
  /// Above 0. Softmax and softmin also take 0, which shares the weight among the maxima.
  double temperature = 1.0;
  /// Add to the output instead of overwriting it.
  bool accumulate = false;
  Empty empty = Empty::zero;
  /// Make a row's bits depend on that row's values alone.
  bool batch_invariant = false;
  /// Forward calls: also write each row's logsumexp here.
  std::optional<View> lse = std::nullopt;
  /// Backward calls: the gradient with respect to `lse`.
  std::optional<ConstView> grad_lse = std::nullopt;

  /// cap(s) = softcap * tanh(s / softcap).
  std::optional<double> softcap = std::nullopt;
  /// Each of any float type, and broadcast to x.
  std::array<std::optional<ConstView>, 2> bias = {};
  /// Per row, in place of `temperature`. A value that `temperature` may not take gives a NaN row.
  std::optional<ConstView> row_temperature = std::nullopt;
  /// One more score in the denominator, taken as it is: one for all rows, or one per row.
  std::optional<double> sink = std::nullopt;
  std::optional<ConstView> row_sink = std::nullopt;

  /// Boolean, broadcast to x; true is included.
  std::optional<ConstView> mask = std::nullopt;
  /// Per row, i32 or i64: positions from the length on are excluded.
  std::optional<ConstView> lengths = std::nullopt;
  /// With keys j on the last axis and queries i on the one before, includes j <= i + diagonal.
  bool causal = false;
  std::optional<Window> window = std::nullopt;
  /// By default, keys - queries.
  std::optional<std::int64_t> diagonal = std::nullopt;

  /// Softmax and softmin: the chance that an element is dropped. Above 0 it needs a `seed`.
  double dropout = 0.0;
  Seed seed = {};
  /// Softmax and softmin: also write y as it was before dropout, for the backward call to take.
  std::optional<View> undropped = std::nullopt;

  /// Backward calls: also write these gradients, each shaped like its argument and summed over the
  /// axes that it broadcasts along. `accumulate` does not apply to them. The last two need x; but
  /// for the sink's, y and `saved_sink_probability` will do.
  std::array<std::optional<View>, 2> grad_bias = {};
  std::optional<View> grad_sink = std::nullopt;
  std::optional<View> grad_temperature = std::nullopt;

  /// Softmax and softmin with a sink: also write the sink's share of each row here. Give it the
  /// arithmetic's type, to keep its digits.
  std::optional<View> sink_probability = std::nullopt;
  /// Their backward calls from y, for `grad_sink`: what the forward call wrote to
  /// `sink_probability`.
  std::optional<ConstView> saved_sink_probability = std::nullopt;
};

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };
  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  bool operator==(const Device&) const = default;

  Kind kind = Kind::cpu;
  int index = 0;
};

/// The caller's threads, for CPU calls. `run` must call `body(task, begin, end)` on disjoint ranges
/// that together cover [0, count), and return when all have finished.
struct ParallelFor {
  using Body = void (*)(void* task, std::int64_t begin, std::int64_t end);
  void (*run)(void* user, std::int64_t count, Body body, void* task) = nullptr;
  void* user = nullptr;
};

/// Scratch memory on the GPU, aligned to 16 bytes and valid until the stream has run the call.
/// Give `data` and `size` (see `workspace_size`), or `allocate`, which is called at most once a
/// call, only if `size` is too small, and returns null on failure. CPU calls need none.
struct Workspace {
  void* data = nullptr;
  std::size_t size = 0;
  void* (*allocate)(void* user, std::size_t size) = nullptr;
  void* user = nullptr;
};

struct Context {
  /// Where every array of the call lives.
  Device device = {};
  /// A `cudaStream_t` or `CUstream`; null is the default stream.
  void* stream = nullptr;
  Workspace workspace = {};
  /// The most CPU threads to use; 0 means `SOFTLIGHT_NUM_THREADS`, or else every available core.
  int threads = 0;
  /// Without one, softlight uses its own pool.
  ParallelFor parallel_for = {};
};

}  // namespace softlight
