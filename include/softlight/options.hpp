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

/// The result for an empty row: one whose elements are all excluded or -inf.
enum class Empty : std::uint8_t { zero, nan };

/// How a loss combines the values of its rows.
enum class Reduction : std::uint8_t { mean, sum, none };

/// Query i includes the keys from i + diagonal - left to i + diagonal + right.
struct Window {
  std::int64_t left = 0;
  std::int64_t right = 0;
};

/// The seed and offset of the Philox random number generator.
struct Philox {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

/// Decides which elements dropout keeps. An array is one of: an i64 (seed, offset) on the device, a
/// boolean mask that broadcasts to x, or a u8 mask of one bit an element (see `dropout_mask`).
using Seed = std::variant<std::monostate, Philox, ConstView>;

/// Scores are `(cap(scale * x) + bias[0] + bias[1]) / temperature`. A per-row array is 0-d, or has
/// the shape of x with the axes of `dim` removed or of size 1; its axes of size 1 broadcast.
struct Options {
  Axes dim = -1;
  double scale = 1.0;
  /// Must be above 0. Softmax and softmin also take 0, which gives the maxima equal shares.
  double temperature = 1.0;
  /// Add to the output instead of overwriting it.
  bool accumulate = false;
  Empty empty = Empty::zero;
  /// Make a row's result depend, bit for bit, on that row's values alone.
  bool batch_invariant = false;
  /// Forward calls: also write each row's logsumexp here.
  std::optional<View> lse = std::nullopt;
  /// Backward calls: the gradient with respect to `lse`.
  std::optional<ConstView> grad_lse = std::nullopt;

  /// cap(s) = softcap * tanh(s / softcap).
  std::optional<double> softcap = std::nullopt;
  /// Each may have any float type, and broadcasts to x.
  std::array<std::optional<ConstView>, 2> bias = {};
  /// One temperature per row, in place of `temperature`. An invalid value gives a row of NaN.
  std::optional<ConstView> row_temperature = std::nullopt;
  /// An extra score in the denominator, which is not scaled, capped or divided by the temperature.
  /// Give one for all rows, or one per row.
  std::optional<double> sink = std::nullopt;
  std::optional<ConstView> row_sink = std::nullopt;

  /// Boolean, broadcast to x. Elements marked false are excluded.
  std::optional<ConstView> mask = std::nullopt;
  /// One per row, i32 or i64. Positions at or past the length are excluded.
  std::optional<ConstView> lengths = std::nullopt;
  /// With keys j on the last axis and queries i on the one before, includes j <= i + diagonal.
  bool causal = false;
  std::optional<Window> window = std::nullopt;
  /// The offset of `causal` and `window`. By default, the number of keys minus that of queries.
  std::optional<std::int64_t> diagonal = std::nullopt;

  /// Softmax and softmin: the chance that an element is dropped. Above 0 it needs a `seed`.
  double dropout = 0.0;
  Seed seed = {};
  /// Softmax and softmin: also write y as it was before dropout, for the backward call to take.
  std::optional<View> undropped = std::nullopt;

  /// Backward calls: also write these gradients, each shaped like its argument and summed over the
  /// axes that it broadcasts along. `accumulate` does not apply to them. `grad_temperature` needs
  /// x. `grad_sink` needs x, or y and `saved_sink_probability`.
  std::array<std::optional<View>, 2> grad_bias = {};
  std::optional<View> grad_sink = std::nullopt;
  std::optional<View> grad_temperature = std::nullopt;

  /// Softmax and softmin with a sink: also write the sink's probability in each row here. To lose
  /// no precision, use the type of the arithmetic (f32 or f64).
  std::optional<View> sink_probability = std::nullopt;
  /// The forward call's `sink_probability`. A backward call from y needs it to write `grad_sink`.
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

/// Scratch memory on the GPU, aligned to 16 bytes and valid until the stream has run the call. Give
/// `data` and `size` (see `workspace_size`), or `allocate`. A call uses `allocate` at most once,
/// and only if `size` is too small; it must return null on failure. CPU calls need none.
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
  /// If this is not set, softlight uses its own thread pool.
  ParallelFor parallel_for = {};
};

}  // namespace softlight
