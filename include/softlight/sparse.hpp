// Softmax over the stored entries of a sparse tensor, and within the segments of a dense array. A
// Pattern says where the entries are; their values are ordinary views. Invalid indices or offsets
// throw on the CPU, before anything is written, and give NaN on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "softlight/softlight.hpp"

namespace softlight {

enum class Layout : std::uint8_t { coo, csr, csc, segment_offsets, segment_ids };

/// What `prepare_pattern` left in the caller's memory, for one axis on one device.
struct Groups {
  const void* data = nullptr;
  std::size_t size = 0;
  std::int64_t dim = 0;
};

/// Offsets and indices are i32 or i64, with any strides. A tensor's `shape` is the whole dense
/// shape, whose product may pass 2^63: batch axes (CSR and CSC), sparse axes, then dense axes.
struct Pattern {
  /// `indices` is (sparse axes, entries); values are (entries, dense axes...).
  static Pattern coo(const ConstView& indices, const Dims& shape, bool coalesced) {
    return coo(std::vector{indices}, shape, coalesced);
  }
  /// The same with one array of shape (entries) for each sparse axis.
  static Pattern coo(std::vector<ConstView> indices, const Dims& shape, bool coalesced) {
    return {.shape = shape, .indices = std::move(indices), .coalesced = coalesced};
  }
  /// `offsets` is (batch..., rows + 1) and `columns` (batch..., entries); values are
  /// (batch..., entries, dense axes...).
  static Pattern csr(const ConstView& offsets, const ConstView& columns, const Dims& shape) {
    return {.layout = Layout::csr, .shape = shape, .offsets = offsets, .indices = {columns}};
  }
  static Pattern csc(const ConstView& offsets, const ConstView& rows, const Dims& shape) {
    return {.layout = Layout::csc, .shape = shape, .offsets = offsets, .indices = {rows}};
  }
  /// Segment s holds the entries from offsets[s] to before offsets[s + 1]. The offsets start at 0
  /// and end at the number of entries.
  static Pattern segment_offsets(const ConstView& offsets) {
    return {.layout = Layout::segment_offsets, .offsets = offsets};
  }
  /// One id for each entry, in any order, with 0 <= id < `segments`. A GPU call is faster if
  /// `segments` is given.
  static Pattern segment_ids(const ConstView& ids,
                             std::optional<std::int64_t> segments = std::nullopt) {
    return {.layout = Layout::segment_ids, .indices = {ids}, .segments = segments};
  }

  Layout layout = Layout::coo;
  Dims shape = {};
  std::optional<ConstView> offsets = std::nullopt;
  std::vector<ConstView> indices = {};
  std::optional<std::int64_t> segments = std::nullopt;
  /// Promises that no position is stored twice, and COO entries are in row-major order. A tensor
  /// that is not coalesced must go through `coalesce` first. A gradient's pattern need not.
  bool coalesced = true;
  std::optional<Groups> groups = std::nullopt;
};

struct SparseOptions {
  /// For a tensor, an axis of its whole shape, by default the last. For segments, the axis of the
  /// values that holds the entries, by default the first.
  std::optional<std::int64_t> dim = std::nullopt;
  double scale = 1.0;
  double temperature = 1.0;
  /// The result for a segment whose scores are all -inf.
  Empty empty = Empty::zero;

  /// Backward calls on a tensor. By default `grad` holds one value for each of the call's entries.
  /// With `grad_pattern`, it holds the values of that pattern, which has the same shape and dense
  /// axes; missing entries count as 0. With `dense_grad`, it is a dense array of the whole shape.
  std::optional<Pattern> grad_pattern = std::nullopt;
  bool dense_grad = false;
};

/// Runs softmax, softmin, log_softmax or the backward call of one. `arrays` holds values, as for
/// `run`. The named functions below are shorthand for it.
SOFTLIGHT_API void run_sparse(Operation operation, const Pattern& pattern, const Arrays& arrays,
                              const SparseOptions& options = {}, const Context& context = {});

/// The bytes of workspace that `run_sparse` needs for the same arguments.
SOFTLIGHT_API std::size_t sparse_workspace_size(Operation operation, const Pattern& pattern,
                                                const Arrays& arrays,
                                                const SparseOptions& options = {},
                                                const Context& context = {});

/// The outputs of `coalesce`, with room for as many entries as its input has. Only the first
/// `count` entries are meaningful.
struct Coalesced {
  View indices;  ///< i32 or i64, (batch and sparse axes, entries)
  View values;   ///< Of any float type, (entries, dense axes...)
  View count;    ///< i64, 0-d
};

/// Converts any tensor to coalesced COO: sorts its entries and sums duplicates, rounding once.
SOFTLIGHT_API void coalesce(const Pattern& pattern, const ConstView& values, const Coalesced& out,
                            const Context& context = {});

SOFTLIGHT_API std::size_t coalesce_workspace_size(const Pattern& pattern, const ConstView& values,
                                                  const Coalesced& out,
                                                  const Context& context = {});

/// The bytes that `prepare_pattern` needs: `memory` for its result, and a workspace.
struct PreparedSizes {
  std::size_t memory = 0;  ///< 0 if the entries are grouped already
  std::size_t workspace = 0;
};

/// Groups the entries once for calls along `dim`, and returns `pattern` with its `groups` set.
/// `memory` is on the context's device and aligned to 16 bytes. It and the pattern's arrays must
/// stay unchanged while the result is in use. Segments ignore `dim`.
SOFTLIGHT_API Pattern prepare_pattern(const Pattern& pattern, std::int64_t dim, void* memory,
                                      std::size_t size, const Context& context = {});

SOFTLIGHT_API PreparedSizes prepared_sizes(const Pattern& pattern, std::int64_t dim,
                                           const Context& context = {});

inline void sparse_softmax(const Pattern& pattern, const ConstView& x, const View& out,
                           const SparseOptions& options = {}, const Context& context = {}) {
  run_sparse(Operation::softmax, pattern, {.x = x, .out = out}, options, context);
}

inline void sparse_log_softmax(const Pattern& pattern, const ConstView& x, const View& out,
                               const SparseOptions& options = {}, const Context& context = {}) {
  run_sparse(Operation::log_softmax, pattern, {.x = x, .out = out}, options, context);
}

inline void sparse_softmax_backward(const Pattern& pattern, const ConstView& grad,
                                    const Saved& saved, const View& dx,
                                    const SparseOptions& options = {},
                                    const Context& context = {}) {
  run_sparse(Operation::softmax_backward, pattern, {saved.x, saved.y, grad, dx}, options, context);
}

inline void sparse_log_softmax_backward(const Pattern& pattern, const ConstView& grad,
                                        const Saved& saved, const View& dx,
                                        const SparseOptions& options = {},
                                        const Context& context = {}) {
  run_sparse(Operation::log_softmax_backward, pattern, {saved.x, saved.y, grad, dx}, options,
             context);
}

}  // namespace softlight
