#include "torch/eager.hpp"

#include <algorithm>

#include "calls.hpp"

namespace softlight::python {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

bool is_true(const nb::object& value) { return !value.is(Py_False) && bool{nb::bool_(value)}; }

}  // namespace

TorchEager::TorchEager(const Framework& framework, nb::object record, nb::object general_forward,
                       nb::object general_backward)
    : framework_(framework),
      record_(std::move(record)),
      general_forward_(std::move(general_forward)),
      general_backward_(std::move(general_backward)),
      increment_version_(nb::module_::import_("torch._C").attr("_increment_version")),
      is_inference_(nb::module_::import_("torch").attr("Tensor").attr("is_inference")),
      forward_ad_(nb::module_::import_("torch.autograd.forward_ad")),
      is_grad_enabled_(nb::module_::import_("torch").attr("is_grad_enabled")),
      level_name_(interned("_current_level")),
      requires_grad_name_(interned("requires_grad")) {
  for (const char* name : {"_are_functorch_transforms_active", "_is_torch_function_mode_enabled",
                           "_is_tracing", "_len_torch_dispatch_stack"}) {
    probes_.emplace_back(nb::module_::import_("torch._C").attr(name));
  }
}

bool TorchEager::may_be_transformed() const {
  return std::ranges::any_of(probes_, [](const nb::object& probe) { return is_true(probe()); }) ||
         nb::cast<int>(nb::getattr(forward_ad_, level_name_)) >= 0;
}

bool TorchEager::records(nb::handle tensor) const {
  return is_true(nb::getattr(tensor, requires_grad_name_, Py_False)) && is_true(is_grad_enabled_());
}

bool TorchEager::is_plain(const Request& request, nb::handle dtype, nb::handle out) const {
  if (!dtype.is_none() || !request.is_plain() || may_be_transformed()) return false;
  return out.is_none() ||
         (framework_.is_plain(out, "out") && !records(out) && !is_true(is_inference_(out)));
}

nb::object TorchEager::written(nb::handle out, nb::object result) const {
  if (!out.is_none()) increment_version_(nb::make_tuple(out));
  return result;
}

nb::object TorchEager::forward(nb::handle request, nb::handle x, nb::handle dtype,
                               nb::handle out) const {
  const auto& parsed = nb::cast<const Request&>(request);
  if (!is_plain(parsed, dtype, out)) return general_forward_(request, x, dtype, out);
  if (!records(x))
    return written(out, python::forward(framework_, parsed, x, std::nullopt, out, nb::none()));
  return parsed.return_lse || !out.is_none() ? general_forward_(request, x, dtype, out)
                                             : record_(x, request);
}

nb::object TorchEager::backward(nb::handle request, nb::handle grad, nb::handle y, nb::handle x,
                                nb::handle dtype, nb::handle out) const {
  const auto& parsed = nb::cast<const Request&>(request);
  if (!is_plain(parsed, dtype, out) || records(grad) || records(y.is_none() ? x : y)) {
    return general_backward_(request, grad, y, x, dtype, out);
  }
  return written(out, python::backward(framework_, parsed, grad, y, x, nb::none(), std::nullopt,
                                       out, nb::none()));
}

nb::object forward_and_save(const Framework& framework, nb::handle ctx, nb::handle x,
                            nb::handle request) {
  // Setting `to_save` is all that `save_for_backward` does.
  static const nb::handle to_save_name = interned("to_save").release();
  static const nb::handle request_name = interned("request").release();
  const auto& parsed = nb::cast<const Request&>(request);
  nb::object y = forward(framework, parsed, x, std::nullopt, nb::none(), nb::none());
  nb::setattr(ctx, to_save_name, nb::make_tuple(parsed.needs_x() ? x : nb::handle(y)));
  nb::setattr(ctx, request_name, request);
  return y;
}

}  // namespace softlight::python
