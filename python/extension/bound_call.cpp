#include "bound_call.hpp"

#include <nanobind/stl/string_view.h>

#include "families/families.hpp"
#include "options.hpp"

namespace softlight::python {
namespace {

bool suits(Holds holds, DType dtype) {
  switch (holds) {
    case Holds::values:
    case Holds::floats:
      return dtype <= DType::f64;
    case Holds::integers:
      return dtype >= DType::i32;
    case Holds::booleans:
      return dtype == DType::boolean;
    case Holds::mask:
      return dtype == DType::boolean || dtype == DType::i32;
    case Holds::target:
      return dtype <= DType::f64 || dtype >= DType::i32;
    case Holds::seeds:
      return dtype == DType::i64;
    case Holds::seed:
      return dtype > DType::f64 && dtype != DType::i32;
    default:
      return true;
  }
}

const Family& family_of(nb::handle call) {
  return family_named(nb::cast<std::string_view>(call.attr("family").attr("name")));
}

}  // namespace

BoundCall::BoundCall(const Framework& framework, nb::handle call)
    : BoundCall(framework, family_of(call), call.attr("backward").is(Py_True),
                to_settings(family_of(call), nb::cast<nb::dict>(call.attr("options")))) {
  wanted = slots_named(family, call.attr("wanted"));
  if (const nb::object given = call.attr("shard"); !given.is_none()) place = given;
  for (const auto [name, array] : nb::cast<nb::dict>(call.attr("arrays"))) {
    const int slot = slot_named(family, name);
    set(slot, framework.checked(array, family.keyword_of(slot, backward).c_str()));
  }
}

bool BoundCall::try_set(int slot, nb::handle array, const char* name) {
  std::optional<Array> found = framework_.plain(array, name);
  if (!found || !suits(family.field(slot).holds, found->view.dtype)) return false;
  set(slot, std::move(*found));
  return true;
}

void BoundCall::set(int slot, Array array) {
  arrays.set(slot, array.view);
  owners_[slot] = std::move(array.owner);
  devices_[slot] = array.device;
}

Array BoundCall::allocate(const Output& output, const Array& source) const {
  if (output.row_major || output.flat) {
    const Dims shape = shape_of(output);
    return framework_.allocate(source, shape, row_major_strides(shape), output.dtype);
  }
  if (output.without.none() && owners_[output.like].is_valid()) {
    const bool is_source = owners_[output.like].is(source.owner);
    return framework_.empty_like(is_source ? source : array(output.like), output.dtype);
  }
  const Dims strides = reduced(arrays[output.like].strides, output.without, output.keepdim);
  return framework_.allocate(source, shape_of(output), strides, output.dtype);
}

void BoundCall::run() {
  if (place.is_valid()) shard.emplace();  // An output may depend on whether there is one.
  const Outputs all = family.outputs(*this);
  const Array first = array(source());
  for (const int slot : each_slot(arrays.present())) {
    if (owners_[slot].is_valid()) check_device(slot, devices_[slot], first.device);
  }
  for (const Output& output : all) {
    outputs_.set(output.slot);
    if (!arrays.has(output.slot)) set(output.slot, allocate(output, first));
  }
  if (place.is_valid()) return run_on_shard(first);
  framework_.run(first, [this](const Context& context) { family.run(*this, context); });
}

void BoundCall::run_on_shard(const Array& source) {
  const auto step = [this](const Context& context) { family.run(*this, context); };
  shard = {.start = parse_integer("start", place.attr("start")),
           .total = parse_integer("total", place.attr("total"))};
  const std::optional<std::int64_t> size = family.partial_size(*this);
  if (!size) return framework_.run(source, step);

  const Array partial = framework_.allocate(source, {*size}, {1}, DType::f64);
  shard->partial = partial.view;
  framework_.run(source, step);
  const Array partials = framework_.checked(place.attr("gather")(partial.owner), "the partials");
  shard->partial.reset();
  shard->partials = partials.view;
  framework_.run(source, step);
}

Slots BoundCall::visible() const {
  Slots slots = outputs_;
  for (const int slot : each_slot(outputs_)) slots[slot] = family.field(slot).role != Role::hidden;
  return slots;
}

nb::tuple BoundCall::owners(Slots slots, nb::handle last) const {
  const int count = std::popcount(slots.to_ulong()) + (last.is_valid() ? 1 : 0);
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(count));
  if (!tuple.is_valid()) throw nb::python_error();
  Py_ssize_t place = 0;
  for (const int slot : each_slot(slots)) {
    PyTuple_SetItem(tuple.ptr(), place++, owners_[slot].inc_ref().ptr());
  }
  if (last.is_valid()) PyTuple_SetItem(tuple.ptr(), place, last.inc_ref().ptr());
  return tuple;
}

nb::object BoundCall::returned() const {
  const Slots slots = visible();
  if (!std::has_single_bit(slots.to_ulong())) return owners(slots);
  return owners_[std::countr_zero(slots.to_ulong())];
}

}  // namespace softlight::python
