#include "torch/eager.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "families/families.hpp"
#include "options.hpp"
#include "pytorch/generator.hpp"

namespace softlight::python {
namespace {

nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

bool is_set(const Settings& settings, int option) { return option >= 0 && settings.flag(option); }

/// The outputs that the caller has passed as `out`.
Slots given_outputs(const FamilyCall& call) {
  Slots slots;
  for (const int slot : each_slot(call.arrays.present())) {
    slots[slot] =
        call.backward ? slot == gradient_of(0) : call.family.field(slot).role != Role::input;
  }
  return slots;
}

/// Implements `node_forward`, whose arguments are in `own`. It is a plain C function because
/// nanobind is slow with variadic arguments.
PyObject* join_node(PyObject* own, PyObject* given) try {
  // Setting these two is all that `save_for_backward` and `set_materialize_grads` do.
  static const nb::handle to_save = interned("to_save");
  static const nb::handle materialize_grads = interned("materialize_grads");
  static const nb::handle call = interned("call");
  const auto item = [](nb::handle tuple, Py_ssize_t place) -> nb::handle {
    return PyTuple_GetItem(tuple.ptr(), place);
  };
  const nb::handle ctx = item(given, 0);
  const nb::handle last = item(given, PyTuple_Size(given) - 1);
  nb::object notes = TorchInternals::may_save_through_hooks() ? item(own, 0)(false) : nb::none();
  if (!notes.is_none()) notes = item(own, 1)(item(last, 1), notes);
  nb::setattr(ctx, to_save, item(last, 1));
  nb::setattr(ctx, materialize_grads, Py_False);
  nb::setattr(ctx, call, nb::make_tuple(item(last, 0), notes, item(last, 3)));
  return item(last, 2).inc_ref().ptr();
} catch (nb::python_error& error) {
  error.restore();
  return nullptr;
}

}  // namespace

nb::tuple Recorded::describe() const {
  nb::dict likes;
  likes[nb::cast(family->arrays[0].name)] = nb::make_tuple(nb::tuple(), name_of(dtype));
  for (const auto& [slot, view] : stand_ins) {
    likes[nb::cast(family->name_of(slot))] =
        nb::make_tuple(to_list(view.shape), name_of(view.dtype));
  }
  return nb::make_tuple(family->name, to_options(*family, settings), names_of(*family, wanted),
                        saved_names(*family, saved), names_of(*family, results), likes,
                        shard.is_valid() ? shard : nb::none());
}

nb::object node_forward(nb::handle saving_hooks, nb::handle take_notes) {
  static PyMethodDef method{"forward", join_node, METH_VARARGS, nullptr};
  return nb::steal(PyCFunction_New(&method, nb::make_tuple(saving_hooks, take_notes).ptr()));
}

TorchEager::TorchEager(const Framework& framework, nb::handle hooks)
    : Eager(framework),
      internals_(TorchInternals::get()),
      tensor_type_(nb::module_::import_("torch").attr("Tensor")),
      record_(hooks.attr("record")),
      record_view_(hooks.attr("record_view")),
      saving_hooks_(hooks.attr("saving_hooks")),
      read_modes_(hooks.attr("read_modes")),
      dual_level_owner_(hooks.attr("dual_level")[0]),
      dual_level_name_(hooks.attr("dual_level")[1]),
      base_name_(hooks.attr("base_name")),
      increment_version_(nb::module_::import_("torch.autograd.graph").attr("increment_version")) {
  resolve(grad_is_enabled_, "aoti_torch_grad_mode_is_enabled");
  for (const Family* family : families) {
    places_.push_back({family, family->find_option("dtype"), family->find_option("dropout"),
                       family->find_option("philox"), family->find_array("seed"),
                       family->find_option("inplace_backward"),
                       family->find_option("row_major_gradient")});
  }
}

TorchEager::Modes TorchEager::modes() const {
  // Python caches small integers, so -1 can be compared by identity. If PyTorch drops the variable,
  // every call counts as traced.
  if (PyDict_GetItemWithError(dual_level_owner_.ptr(), dual_level_name_.ptr()) != no_level_.ptr()) {
    return {.traced = true};
  }
  std::optional<LocalKeys> keys;
  if (internals_ != nullptr) keys = internals_->local_keys();
  for (const auto& [known, modes] : recent_) {
    if (keys && keys == known) return modes;
  }
  const nb::object answer = read_modes_();
  const Modes found{answer[0].is(Py_True), answer[1].is(Py_True)};
  recent_ = {{{keys, found}, recent_[0]}};
  return found;
}

const TorchEager::Places& TorchEager::places_of(const Family& family) const {
  return *std::ranges::find(places_, &family, &Places::family);
}

bool TorchEager::is_traced(const nb::tuple& tensors) const {
  static const nb::handle dispatch = interned("__torch_dispatch__");
  const auto is_wrapper = [this](nb::handle tensor) {
    return !framework.is_own(tensor) &&
           !nb::getattr(tensor.type(), dispatch).is(nb::getattr(tensor_type_, dispatch));
  };
  return modes().traced || std::any_of(tensors.begin(), tensors.end(), is_wrapper) ||
         tensors[0].attr("is_meta").is(Py_True);
}

bool TorchEager::records(nb::handle tensor) const {
  static const nb::handle name = interned("requires_grad");
  return grad_is_enabled_() &&
         (internals_ != nullptr ? internals_->requires_grad(TorchInternals::tensor_of(tensor).impl)
                                : nb::getattr(tensor, name).is(Py_True));
}

bool TorchEager::saves_through_hooks() const {
  return TorchInternals::may_save_through_hooks() && !saving_hooks_(false).is_none();
}

bool TorchEager::may_write(nb::handle out) const {
  return internals_ != nullptr && !internals_->is_inference(TorchInternals::tensor_of(out));
}

void TorchEager::add_autocast_and_seed(BoundCall& call, bool has_out) const {
  const Places& places = places_of(call.family);
  Settings& settings = call.settings;
  if (places.dtype >= 0 && !has_out && !settings.has(places.dtype) &&
      call.arrays[0].dtype < DType::f32 && call.device(0) != Device::cpu() && autocasts()) {
    settings.set_integer(places.dtype, static_cast<int>(DType::f32));
  }
  const bool draws =
      places.dropout >= 0 ? settings.number(places.dropout) != 0 : &call.family == &sample_family;
  if (!draws || settings.has(places.philox) || call.arrays.has(places.seed)) return;
  // A checkpoint's two runs must save the same tensors, and the other one may be traced.
  if (call.device(0) != Device::cpu() && !TorchInternals::may_save_through_hooks()) {
    if (const std::optional<Philox> key = torch::draw_seed(call.device(0).index)) {
      return settings.set_integer(places.philox, static_cast<std::int64_t>(key->seed),
                                  static_cast<std::int64_t>(key->offset));
    }
  }
  // The numbers of `torch.randint(2**63 - 1, (2,))`, in half its time.
  static const nb::handle draw = interned("random_");
  Array seed = framework.allocate(call.array(0), {2}, {1}, DType::i64);
  seed.owner.attr(draw)(seed_limit_);
  call.set(places.seed, std::move(seed));
}

nb::object TorchEager::finish(BoundCall& call) const {
  const Slots out = given_outputs(call);
  Slots recorded;
  for (const int slot : each_slot(call.arrays.present())) {
    const Gradient gradient = call.family.field(slot).gradient;
    if (gradient == Gradient::none || !records(call.owner(slot))) continue;
    if (call.backward || out.any() || gradient == Gradient::refused) return {};
    recorded.set(slot);
  }
  if (!call.backward) {
    if (!call.arrays.has(0)) return {};
    call.wanted = recorded;
    add_autocast_and_seed(call, out.any());
  }
  call.run();
  for (const int slot : each_slot(out)) {
    if (internals_ != nullptr && may_write(call.owner(slot))) {
      internals_->bump_version(TorchInternals::tensor_of(call.owner(slot)));
    } else {
      increment_version_(call.owner(slot));
    }
  }
  return recorded.none() ? call.returned() : record(call);
}

nb::object TorchEager::record(const BoundCall& call) const {
  const Family& family = call.family;
  Recorded tape{&family,        call.settings,        call.wanted, family.saved(call),
                call.visible(), call.arrays[0].dtype, {},          call.place};
  for (const int slot : each_slot(call.wanted & ~tape.saved & ~Slots(1))) {
    tape.stand_ins.emplace_back(slot, call.arrays[slot]).second.data = nullptr;
  }
  const auto [results, inputs] = results_and_inputs(family, tape.saved);
  const nb::object saved = call.owners(results) + call.owners(inputs);
  const nb::tuple last = nb::make_tuple(std::move(tape), saved, call.returned(), nb::none());

  // A family that can write a gradient in place can also write it into part of its base's gradient.
  const Places& places = places_of(family);
  const bool may_be_slice = places.inplace_backward >= 0 && call.wanted[0] &&
                            !is_set(call.settings, places.row_major_gradient) &&
                            !nb::getattr(call.owner(0), base_name_).is_none();
  nb::object result = nb::steal(PyObject_Call((may_be_slice ? record_view_ : record_).ptr(),
                                              call.owners(call.wanted, last).ptr(), nullptr));
  if (!result.is_valid()) throw nb::python_error();
  return result;
}

nb::object TorchEager::backward(const Recorded& recorded, nb::handle saved,
                                nb::handle grads) const {
  const Family& family = *recorded.family;
  const Places& places = places_of(family);
  if (grad_is_enabled_() || !is_open() || is_set(recorded.settings, places.inplace_backward)) {
    return nb::none();
  }
  BoundCall call(framework, family, true, recorded.settings);
  if (places.dtype >= 0) call.settings.set_integer(places.dtype, static_cast<int>(recorded.dtype));
  call.wanted = recorded.wanted;
  call.place = recorded.shard;
  for (std::size_t place = 0; const Slots part : results_and_inputs(family, recorded.saved)) {
    for (const int slot : each_slot(part)) {
      if (!call.try_set(slot, saved[place++], "a saved tensor")) return nb::none();
    }
  }
  for (const auto& [slot, view] : recorded.stand_ins) call.arrays.set(slot, view);
  for (std::size_t place = 0; const int slot : each_slot(recorded.results)) {
    const nb::object grad = grads[place++];
    const Gradient gradient = family.arrays[slot].gradient;
    if (grad.is_none() && gradient != Gradient::required) continue;
    if (gradient == Gradient::own_call || !call.try_set(gradient_of(slot), grad, "grad")) {
      return nb::none();
    }
  }
  for (const int slot : each_slot(recorded.wanted)) {
    if (family.arrays[slot].gradient == Gradient::by_front_end) return nb::none();
  }
  if ((call.arrays.present() >> max_arrays).none()) return nb::none();
  call.run();
  return call.owners(recorded.wanted << max_arrays, nb::none());
}

}  // namespace softlight::python
