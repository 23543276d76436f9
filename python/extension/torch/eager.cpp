#include "torch/eager.hpp"

#include <algorithm>

#include "calls.hpp"

namespace softlight::python {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

/// The options hold the scores, which hold a list of biases.
constexpr int deepest_tensor = 4;

}  // namespace

TorchEager::TorchEager(const Framework& framework, nb::object record, nb::object general_forward,
                       nb::object general_backward, nb::object read_modes)
    : framework_(framework),
      aten_(Aten::get()),
      tensor_type_(nb::module_::import_("torch").attr("Tensor")),
      forward_ad_globals_(nb::module_::import_("torch.autograd.forward_ad").attr("__dict__")),
      level_name_(interned("_current_level")),
      no_level_(nb::int_(-1)),
      record_(std::move(record)),
      general_forward_(std::move(general_forward)),
      general_backward_(std::move(general_backward)),
      read_modes_(std::move(read_modes)) {}

TorchEager::Modes TorchEager::modes() const {
  // Python has one object for each small integer. Without this variable, every call is traced.
  if (PyDict_GetItemWithError(forward_ad_globals_.ptr(), level_name_.ptr()) != no_level_.ptr()) {
    return {.traced = true};
  }
  std::optional<LocalKeys> keys;
  if (aten_ != nullptr) keys = aten_->local_keys();
  for (const auto& [known, modes] : recent_) {
    if (keys && keys == known) return modes;
  }
  const nb::object answer = read_modes_();
  const auto [traced, autocast] = unpack<2>(answer);
  const Modes found{traced.is(Py_True), autocast.is(Py_True)};
  recent_ = {{{keys, found}, recent_[0]}};
  return found;
}

bool TorchEager::is_traced(nb::handle first, std::span<const nb::handle> others) const {
  const auto overrides = [&](nb::handle value) { return overrides_dispatch(value, 0); };
  if (modes().traced || overrides(first) || std::ranges::any_of(others, overrides)) return true;
  if (aten_ != nullptr && is_tensor(first)) return aten_->is_meta(Aten::tensor_of(first));
  return first.attr("is_meta").is(Py_True);
}

// NOLINTNEXTLINE(misc-no-recursion)
bool TorchEager::overrides_dispatch(nb::handle value, int depth) const {
  if (value.is_none() || value.type().is(tensor_type_) || PyBool_Check(value.ptr()) ||
      PyFloat_CheckExact(value.ptr())) {
    return false;
  }
  const bool tuple = PyTuple_CheckExact(value.ptr());
  if (tuple || PyList_CheckExact(value.ptr())) {
    const auto size = tuple ? PyTuple_Size : PyList_Size;
    const auto item = tuple ? PyTuple_GetItem : PyList_GetItem;
    for (Py_ssize_t at = 0; depth < deepest_tensor && at < size(value.ptr()); ++at) {
      if (overrides_dispatch(item(value.ptr(), at), depth + 1)) return true;
    }
    return false;
  }
  static const nb::handle name = interned("__torch_dispatch__").release();
  return is_tensor(value) && !nb::getattr(value.type(), name).is(nb::getattr(tensor_type_, name));
}

bool TorchEager::is_plain(nb::handle value) const {
  if (aten_ == nullptr || !value.type().is(tensor_type_)) return false;
  const AtenTensor& tensor = Aten::tensor_of(value);
  return aten_->is_strided(tensor) && !aten_->is_meta(tensor);
}

bool TorchEager::is_plain_out(nb::handle out) const {
  return out.is_none() || (is_plain(out) && framework_.is_plain(out, "out") && !records(out) &&
                           !aten_->is_inference(Aten::tensor_of(out)));
}

nb::object TorchEager::written(nb::handle out, nb::object result) const {
  if (!out.is_none()) aten_->bump_version(Aten::tensor_of(out));
  return result;
}

nb::object TorchEager::plain_forward(nb::handle request, const Request& parsed, nb::handle x,
                                     nb::handle out) const {
  if (!is_plain(x) || !parsed.is_plain()) return {};
  const Modes active = modes();
  if (active.traced || (active.autocast && aten_->is_16_bit_on_gpu(Aten::tensor_of(x))) ||
      !is_plain_out(out)) {
    return {};
  }
  if (!records(x)) {
    return written(out, python::forward(framework_, parsed, x, std::nullopt, out, nb::none()));
  }
  const bool has_one_new_result = !parsed.return_lse && !parsed.return_undropped && out.is_none();
  return has_one_new_result ? record_(x, request) : nb::object();
}

nb::object TorchEager::plain_backward(const Request& request, nb::handle grad, nb::handle y,
                                      nb::handle x, nb::handle out) const {
  const nb::handle source = y.is_none() ? x : y;
  if (!is_plain(grad) || !is_plain(source) || !request.is_plain() || modes().traced ||
      !is_plain_out(out) || records(grad) || records(source)) {
    return {};
  }
  return written(out, python::backward(framework_, request, grad, y, x, nb::none(), std::nullopt,
                                       out, nb::none()));
}

nb::object TorchEager::forward(nb::handle request, nb::handle x, nb::handle dtype,
                               nb::handle out) const {
  nb::object result;
  if (dtype.is_none()) result = plain_forward(request, nb::cast<const Request&>(request), x, out);
  return result.is_valid() ? result : general_forward_(request, x, dtype, out);
}

nb::object TorchEager::backward(nb::handle request, nb::handle grad, nb::handle y, nb::handle x,
                                nb::handle dtype, nb::handle out) const {
  nb::object result;
  if (dtype.is_none()) result = plain_backward(nb::cast<const Request&>(request), grad, y, x, out);
  return result.is_valid() ? result : general_backward_(request, grad, y, x, dtype, out);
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
