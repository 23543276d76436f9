// The C++ API. Every call checks its arguments before it writes anything, and throws Error if they
// are invalid. A GPU call is queued on the context's stream; it neither allocates nor synchronises.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "softlight/error.hpp"
#include "softlight/info.hpp"
#include "softlight/options.hpp"
#include "softlight/view.hpp"

namespace softlight {

enum class Operation : std::uint8_t {
  softmax,
  softmin,
  log_softmax,
  logsumexp,
  softmax_backward,
  softmin_backward,
  log_softmax_backward,
  logsumexp_backward,
};

/// The arrays of a call. A forward call takes `x` and `out`. A backward call takes `grad`, `out`
/// (for dx) and one of `x` and `y`.
struct Arrays {
  std::optional<ConstView> x = std::nullopt;
  std::optional<ConstView> y = std::nullopt;
  std::optional<ConstView> grad = std::nullopt;
  std::optional<View> out = std::nullopt;
};

/// Runs any operation. The named functions below are shorthand for it.
SOFTLIGHT_API void run(Operation operation, const Arrays& arrays, const Options& options = {},
                       const Context& context = {});

/// The bytes of workspace that `run` needs for these same arguments; most calls need none.
SOFTLIGHT_API std::size_t workspace_size(Operation operation, const Arrays& arrays,
                                         const Options& options = {}, const Context& context = {});

/// `shape` reduced over `dim`: the shape of a logsumexp.
SOFTLIGHT_API Dims reduced_shape(const Dims& shape, const Axes& dim, bool keepdim = false);

/// Writes the mask that dropout draws for an array of `shape`; true means kept. `out` is row-major:
/// boolean of that shape, or u8 of ceil(elements / 8) bytes, with element e in bit e % 8 of byte e
/// / 8.
SOFTLIGHT_API void dropout_mask(const Dims& shape, double dropout, const Seed& seed,
                                const View& out, const Context& context = {});

/// What the forward pass left for the backward pass: its output or its input.
struct Saved {
  static Saved output(const ConstView& y) { return {.y = y}; }
  static Saved input(const ConstView& x) { return {.x = x}; }

  std::optional<ConstView> x = std::nullopt;
  std::optional<ConstView> y = std::nullopt;
};

inline void softmax(const ConstView& x, const View& out, const Options& options = {},
                    const Context& context = {}) {
  run(Operation::softmax, {.x = x, .out = out}, options, context);
}

inline void softmin(const ConstView& x, const View& out, const Options& options = {},
                    const Context& context = {}) {
  run(Operation::softmin, {.x = x, .out = out}, options, context);
}

inline void log_softmax(const ConstView& x, const View& out, const Options& options = {},
                        const Context& context = {}) {
  run(Operation::log_softmax, {.x = x, .out = out}, options, context);
}

/// `out` has the shape of `x` with the axes of `dim` removed or of size 1.
inline void logsumexp(const ConstView& x, const View& out, const Options& options = {},
                      const Context& context = {}) {
  run(Operation::logsumexp, {.x = x, .out = out}, options, context);
}

inline void softmax_backward(const ConstView& grad, const Saved& saved, const View& dx,
                             const Options& options = {}, const Context& context = {}) {
  run(Operation::softmax_backward, {saved.x, saved.y, grad, dx}, options, context);
}

inline void softmin_backward(const ConstView& grad, const Saved& saved, const View& dx,
                             const Options& options = {}, const Context& context = {}) {
  run(Operation::softmin_backward, {saved.x, saved.y, grad, dx}, options, context);
}

inline void log_softmax_backward(const ConstView& grad, const Saved& saved, const View& dx,
                                 const Options& options = {}, const Context& context = {}) {
  run(Operation::log_softmax_backward, {saved.x, saved.y, grad, dx}, options, context);
}

/// `grad` holds one value a row. This takes x and not the result, whose rounding loses precision.
inline void logsumexp_backward(const ConstView& grad, const ConstView& x, const View& dx,
                               const Options& options = {}, const Context& context = {}) {
  run(Operation::logsumexp_backward, {.x = x, .grad = grad, .out = dx}, options, context);
}

}  // namespace softlight
