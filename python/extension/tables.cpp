// The families' tables as plain Python values, and calls on arrays that have only a shape.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "core/ambiguity.hpp"
#include "cuda/jit/stand_in.hpp"
#include "families/families.hpp"
#include "families/loss/chunks.hpp"
#include "framework.hpp"
#include "options.hpp"
#include "softlight/prepare.hpp"

namespace softlight::python {
namespace {

// In the order of their enumerations.
constexpr std::array roles{"input", "result", "hidden"};
constexpr std::array holdings{"values", "floats", "integers", "booleans", "mask",
                              "target", "seed",   "seeds",    "opaque",   "anything"};
constexpr std::array extents{"whole", "broadcast", "rows", "records", "shared"};
constexpr std::array gradients{"none", "yes", "required", "own_call", "by_front_end", "refused"};
constexpr std::array kinds{"flag",  "integer", "size", "number", "choice",
                           "dtype", "axis",    "axes", "window", "philox"};

template <class Enumeration, std::size_t count>
const char* word(const std::array<const char*, count>& words, Enumeration value) {
  return words.at(static_cast<std::size_t>(value));
}

/// For each family: (name, operator's name, arrays, options).
nb::list tables() {
  nb::list all;
  for (const Family* family : families) {
    nb::dict arrays;
    for (const ArrayField& field : family->arrays) {
      arrays[nb::cast(field.name)] = nb::make_tuple(
          word(roles, field.role), word(holdings, field.holds), word(extents, field.extent),
          word(gradients, field.gradient), field.keyword.empty() ? field.name : field.keyword);
    }
    nb::dict options;
    const Settings defaults(family->options);
    for (int option = 0; const OptionField& field : family->options) {
      const nb::object fallback = field.fallback ? to_python(field, option, defaults) : nb::none();
      options[nb::cast(field.name)] = nb::make_tuple(word(kinds, field.kind), fallback);
      ++option;
    }
    all.append(nb::make_tuple(family->name, family->operator_name, arrays, options));
  }
  return all;
}

nb::tuple to_tuple(AxisSet axes, int rank) {
  nb::list list;
  for (int axis = 0; axis < rank; ++axis) {
    if (axes[axis]) list.append(axis);
  }
  return nb::tuple(list);
}

nb::tuple to_python(const FamilyCall& call, const Output& output) {
  const Family& family = call.family;
  nb::object flat = nb::none();
  if (const auto& size = output.flat) {
    const nb::object plus = size->plus ? nb::cast(family.name_of(*size->plus)) : nb::none();
    flat = nb::make_tuple(size->each, plus, size->extra, size->divisor, size->least_removed);
  }
  return nb::make_tuple(family.name_of(output.slot), name_of(output.dtype),
                        family.name_of(output.like),
                        to_tuple(output.without, call.arrays[output.like].shape.size()),
                        output.keepdim, output.row_major, flat, output.kept_size);
}

void add_placeholder(FamilyCall& call, nb::handle name, nb::handle shape, DType dtype) {
  const int slot = slot_named(call.family, name);
  Framework::check_rank(static_cast<int>(nb::len(shape)),
                        call.family.keyword_of(slot, call.backward).c_str());
  call.arrays.set(slot, {placeholder(), dtype, to_dims(shape)});
}

void check(FamilyCall& call, const Outputs& outputs, const nb::dict& arrays) {
  const auto device_of = [&](int slot) {
    return nb::cast<std::string>(arrays[call.family.name_of(slot).c_str()][2]);
  };
  const std::string device = device_of(call.source());
  for (const int slot : each_slot(call.arrays.present())) {
    if (device_of(slot) == device) continue;
    refuse_device(call.family.keyword_of(slot, call.backward), device_of(slot), device);
  }
  for (const Output& output : outputs) {
    if (call.arrays.has(output.slot)) continue;
    call.arrays.set(output.slot, {placeholder(), output.dtype, call.shape_of(output)});
  }
  call.family.run(call, cuda::jit::checking_context());
}

/// Checks a call from its arrays' (shape, dtype, device) alone, which `arrays` holds by name.
/// Returns (outputs, saved, row axes, folds).
nb::tuple describe(std::string_view name, bool backward, const nb::dict& options,
                   const nb::dict& arrays, nb::handle wanted) {
  const Family& family = family_named(name);
  FamilyCall call(family, backward, to_settings(family, options));
  call.wanted = slots_named(family, wanted);
  call.only_checks = true;
  for (const auto [array, facts] : arrays) {
    add_placeholder(call, array, facts[0], dtype_named(facts[1]));
  }
  const Outputs outputs = family.outputs(call);
  const int source = call.source();
  check(call, outputs, arrays);
  nb::list described;
  for (const Output& output : outputs) described.append(to_python(call, output));
  return nb::make_tuple(described, saved_names(family, backward ? Slots() : family.saved(call)),
                        to_tuple(call.row_axes(), call.arrays[source].shape.size()),
                        family.folds(call));
}

/// A warning's text for each ambiguous shape. `biases` holds the shapes in a list of biases, and
/// `has_bits` says that the mask is packed into i32.
std::vector<std::string> warnings(std::string_view name, nb::handle dim, const nb::dict& shapes,
                                  nb::handle biases, bool has_bits) {
  FamilyCall call(family_named(name), true);
  call.settings.set_dim(parse_axes(dim));
  const DType any = has_bits ? DType::i32 : DType::f32;  // no other array's type counts
  for (const auto [array, shape] : shapes) add_placeholder(call, array, shape, any);
  std::vector<Dims> listed;
  for (const nb::handle shape : biases) listed.push_back(to_dims(shape));
  return ambiguities(call, listed);
}

/// Checks the shape of a bias that the call will see only as part of a sum.
void check_bias(nb::handle shape, nb::handle like) {
  const ConstView bias(placeholder(), DType::f32, to_dims(shape));
  const ConstView source(placeholder(), DType::f32, to_dims(like));
  broadcast_strides(CheckedView("bias", bias), CheckedView("x", source));
}

/// (rows in a chunk, classes with their padding).
nb::tuple chunks(std::int64_t rows, std::int64_t features, std::int64_t classes, int element_size,
                 bool may_spare_sum, bool on_gpu, std::optional<std::int64_t> bytes) {
  const Chunks plan =
      plan_chunks({rows, features, classes, element_size, may_spare_sum, on_gpu}, bytes);
  return nb::make_tuple(plan.rows, plan.classes);
}

}  // namespace

void bind_tables(nb::module_ module) {
  module.def("tables", tables, nb::sig("def tables() -> list[tuple[str, str, dict, dict]]"));
  module.def("describe", describe, "family"_a, "backward"_a, "options"_a, "arrays"_a, "wanted"_a);
  module.def("ambiguities", warnings, "family"_a, "dim"_a.none(), "shapes"_a, "biases"_a,
             "has_bits"_a = false);
  module.def("plan_chunks", chunks, "rows"_a, "features"_a, "classes"_a, "element_size"_a,
             "may_spare_sum"_a, "on_gpu"_a, "bytes"_a.none());
  module.def("check_bias", check_bias, "shape"_a, "like"_a);
}

}  // namespace softlight::python
