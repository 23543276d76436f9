// The way in for PyTorch's eager calls. A small call is bound by host time, and each Python frame
// on the way to the launch shows.
#pragma once

#include <span>

#include "framework.hpp"
#include "request.hpp"
#include "torch/aten.hpp"

namespace softlight::python {

class TorchEager {
 public:
  /// `record(x, request)` makes a plain call under autograd, and the next two make any eager call.
  /// `read_modes()` returns whether the thread's dispatch keys mean (tracing, CUDA autocast).
  TorchEager(const Framework& framework, nb::object record, nb::object general_forward,
             nb::object general_backward, nb::object read_modes);

  [[nodiscard]] bool is_tensor(nb::handle value) const {
    return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr()));
  }

  /// Whether a call on the tensor `first` must go through an operator. Tuples and lists among
  /// `others` are looked into.
  [[nodiscard]] bool is_traced(nb::handle first, std::span<const nb::handle> others) const;

  /// These run a plain call, and return null for any other.
  [[nodiscard]] nb::object plain_forward(nb::handle request, const Request& parsed, nb::handle x,
                                         nb::handle out) const;
  [[nodiscard]] nb::object plain_backward(const Request& request, nb::handle grad, nb::handle y,
                                          nb::handle x, nb::handle out) const;

  /// These make any call that is not traced.
  [[nodiscard]] nb::object forward(nb::handle request, nb::handle x, nb::handle dtype,
                                   nb::handle out) const;
  [[nodiscard]] nb::object backward(nb::handle request, nb::handle grad, nb::handle y, nb::handle x,
                                    nb::handle dtype, nb::handle out) const;

 private:
  struct Modes {
    bool traced = false;
    bool autocast = false;
  };
  struct KnownModes {
    std::optional<LocalKeys> keys;
    Modes modes;
  };

  [[nodiscard]] Modes modes() const;
  [[nodiscard]] bool overrides_dispatch(nb::handle value, int depth) const;
  /// A strided tensor, not a meta one, and of no subclass.
  [[nodiscard]] bool is_plain(nb::handle value) const;
  [[nodiscard]] bool is_plain_out(nb::handle out) const;
  [[nodiscard]] bool records(nb::handle tensor) const {
    return aten_->records(Aten::tensor_of(tensor));
  }
  /// Returns `result`, after giving `out` a new version if there is one.
  [[nodiscard]] nb::object written(nb::handle out, nb::object result) const;

  const Framework& framework_;
  const Aten* aten_;
  nb::object tensor_type_;
  nb::object forward_ad_globals_;
  nb::object level_name_;
  nb::object no_level_;
  /// The latest first. A forward pass and its backward pass have different keys.
  mutable std::array<KnownModes, 2> recent_;
  nb::object record_;
  nb::object general_forward_;
  nb::object general_backward_;
  nb::object read_modes_;
};

/// The `forward` of the autograd function for plain calls. It saves x or y, and sets `ctx.request`.
nb::object forward_and_save(const Framework& framework, nb::handle ctx, nb::handle x,
                            nb::handle request);

}  // namespace softlight::python
