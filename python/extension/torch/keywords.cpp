#include "torch/keywords.hpp"

#include <utility>

namespace softlight::python {
namespace {

constexpr std::array<const char*, Keywords::slot_count> names{
    "scale",      "softcap",  "bias",    "temperature", "sink",       "mask",
    "lengths",    "causal",   "window",  "diagonal",    "axis",       "batch_invariant",
    "accumulate", "empty",    "dropout", "seed",        "return_lse", "return_undropped",
    "keepdim",    "keepdims", "dtype",   "out",         "x"};

}  // namespace

Keywords::Keywords(Operation operation, const nb::dict& defaults, const nb::dict& absent)
    : operation_(operation) {
  for (std::size_t slot = 0; slot < names.size(); ++slot) {
    const nb::object name = nb::steal(PyUnicode_InternFromString(names[slot]));
    const bool accepted = defaults.contains(name);
    if (accepted) slots_[name] = slot;
    const nb::object value = (accepted ? defaults : absent)[name];
    kept_.append(value);
    defaults_[slot] = value;
  }
}

bool Keywords::read(nb::handle given, Values& values) const {
  if (!PyDict_Check(given.ptr())) return false;
  values = defaults_;
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(given.ptr(), &place, &name, &value) != 0;) {
    PyObject* const slot = PyDict_GetItem(slots_.ptr(), name);
    if (slot == nullptr) return false;
    values[PyLong_AsSize_t(slot)] = value;
  }
  return true;
}

nb::object Keywords::request(nb::handle dim, const Values& values) const {
  const nb::tuple score = [&]<std::size_t... at>(std::index_sequence<at...>) {
    return nb::make_tuple(values[scale + at]...);
  }(std::make_index_sequence<axis - scale>());
  const bool keeps = !values[keepdim].is(Py_False) && bool{nb::bool_(values[keepdim])};
  return nb::cast(Request(operation_, dim, values[axis], score, values[batch_invariant],
                          values[accumulate], values[empty], values[dropout], values[seed],
                          values[return_lse], values[keeps ? keepdim : keepdims],
                          values[return_undropped]));
}

}  // namespace softlight::python
