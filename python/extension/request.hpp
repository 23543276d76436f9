// The options of a Python call.
#pragma once

#include "parse.hpp"

namespace softlight::python {

/// Autograd keeps the forward call's request for the backward call. It holds no Options, whose
/// views would make it too large for Python's fast allocator.
class Request {
 public:
  /// `score` is (scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal).
  Request(Operation operation, nb::handle dim, nb::handle axis, const nb::tuple& score,
          nb::handle batch_invariant, nb::handle accumulate, nb::handle empty, nb::handle dropout,
          nb::handle seed, nb::handle return_lse, nb::handle keepdim, nb::handle return_undropped);

  /// Without the arrays.
  [[nodiscard]] Options options() const;

  /// Hands over (bias, temperature, sink, mask, lengths, seed), with None for what is absent or a
  /// number; or None if all are. The request lets go of them, so that autograd alone keeps tensors.
  nb::object take_arrays();

  /// Whether there is no array to take and no seed to draw.
  [[nodiscard]] bool is_plain() const { return !arrays_.is_valid() && !lacks_seed(); }
  /// Whether there is dropout, and no seed in numbers.
  [[nodiscard]] bool lacks_seed() const { return dropout != 0 && !philox_; }
  /// Whether y is not enough for the gradient of x. Beside a sink, a row of logarithms may all
  /// round to -inf, which would pass for an empty row.
  [[nodiscard]] bool needs_x() const {
    return operation == Operation::logsumexp || softcap_ || (dropout != 0 && !return_undropped) ||
           (operation == Operation::log_softmax && has_sink_);
  }

  Operation operation;
  Axes dim;
  double dropout;
  bool accumulate;
  bool return_lse;
  bool keepdim;
  /// In a backward call, it says that y is the undropped result.
  bool return_undropped;

 private:
  /// Keeps the numbers and returns None, or returns what may be an array.
  nb::handle set_temperature(nb::handle value);
  nb::handle set_sink(nb::handle value);
  nb::handle set_seed(nb::handle value);

  Empty empty_;
  bool batch_invariant_;
  bool causal_ = false;
  bool has_sink_ = false;
  double scale_ = 1;
  double temperature_ = 1;
  std::optional<double> softcap_;
  std::optional<double> sink_;
  std::optional<Window> window_;
  std::optional<std::int64_t> diagonal_;
  std::optional<Philox> philox_;
  nb::object arrays_;
};

}  // namespace softlight::python
