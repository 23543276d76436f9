// The way in for PyTorch's calls. A small call is bound by host time, and each Python
// frame on the way to the launch shows.
#pragma once

#include <vector>

#include "framework.hpp"
#include "request.hpp"

namespace softlight::python {

class TorchEager {
 public:
  /// `record(x, request)` makes a plain call under autograd, and the other two make any call.
  TorchEager(const Framework& framework, nb::object record, nb::object general_forward,
             nb::object general_backward);

  /// False only if no tracer, mode, torch.func transform or forward-mode level is active.
  [[nodiscard]] bool may_be_transformed() const;

  /// These run a plain call at once, and hand on the others.
  [[nodiscard]] nb::object forward(nb::handle request, nb::handle x, nb::handle dtype,
                                   nb::handle out) const;

  [[nodiscard]] nb::object backward(nb::handle request, nb::handle grad, nb::handle y, nb::handle x,
                                    nb::handle dtype, nb::handle out) const;

 private:
  [[nodiscard]] bool is_plain(const Request& request, nb::handle dtype, nb::handle out) const;
  /// Whether autograd would record a call on this tensor.
  [[nodiscard]] bool records(nb::handle tensor) const;
  /// Returns `result`, after giving `out` a new version if there is one.
  [[nodiscard]] nb::object written(nb::handle out, nb::object result) const;

  const Framework& framework_;
  nb::object record_;
  nb::object general_forward_;
  nb::object general_backward_;
  nb::object increment_version_;
  nb::object is_inference_;
  std::vector<nb::object> probes_;
  nb::object forward_ad_;
  nb::object is_grad_enabled_;
  nb::object level_name_;
  nb::object requires_grad_name_;
};

/// The `forward` of the autograd function for plain calls. It saves x or y, and sets `ctx.request`.
nb::object forward_and_save(const Framework& framework, nb::handle ctx, nb::handle x,
                            nb::handle request);

}  // namespace softlight::python
