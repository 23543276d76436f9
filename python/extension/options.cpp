#include "options.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "framework.hpp"
#include "parse.hpp"

namespace softlight::python {
namespace {

int found(int place, nb::handle name) {
  if (place >= 0) return place;
  throw Error(ErrorKind::value, "this call has no " + nb::cast<std::string>(name));
}

}  // namespace

nb::object to_python(const OptionField& field, int option, const Settings& settings) {
  switch (field.kind) {
    case Kind::flag:
      return nb::bool_(settings.flag(option));
    case Kind::integer:
      return nb::int_(settings.integer(option));
    case Kind::number:
      return nb::float_(settings.number(option));
    case Kind::choice:
    case Kind::dtype:
      return nb::cast(field.choices[settings.integer(option)]);
    case Kind::axis:
      return nb::int_(settings.dim().list()[0]);
    case Kind::axes:
      if (settings.dim().is_all()) return nb::none();
      return nb::tuple(to_list(settings.dim().list()));
    default:
      return nb::make_tuple(settings.integer(option, 0), settings.integer(option, 1));
  }
}

void parse_option(const Family& family, int option, const char* name, nb::handle value,
                  Settings& settings) {
  const OptionField& field = family.options[option];
  switch (field.kind) {
    case Kind::flag:
      if (parse_flag(name, value)) settings.set_integer(option, 1);
      return;
    case Kind::integer:
      return settings.set_integer(option, parse_integer(name, value));
    case Kind::number:
      return settings.set_number(option, parse_number(name, value));
    case Kind::choice:
    case Kind::dtype:
      return settings.set_integer(option, parse_choice(name, value, field.choices));
    case Kind::axis:
      return settings.set_dim(parse_axis(value, "one integer"));
    case Kind::axes:
      return settings.set_dim(parse_axes(value));
    case Kind::window: {
      const Window window = parse_window(value);
      return settings.set_integer(option, window.left, window.right);
    }
    case Kind::philox: {
      const std::optional<Philox> key = parse_philox(value);
      if (!key) refuse_type(name, value, "an integer or a pair of integers");
      return settings.set_integer(option, static_cast<std::int64_t>(key->seed),
                                  static_cast<std::int64_t>(key->offset));
    }
  }
}

Settings to_settings(const Family& family, const nb::dict& options) {
  Settings settings(family.options);
  for (const auto [name, value] : options) {
    const char* text = nb::cast<const char*>(name);
    parse_option(family, found(family.find_option(text), name), text, value, settings);
  }
  return settings;
}

nb::dict to_options(const Family& family, const Settings& settings) {
  nb::dict options;
  for (int option = 0; option < std::ssize(family.options); ++option) {
    const OptionField& field = family.options[option];
    if (settings.has(option)) options[nb::cast(field.name)] = to_python(field, option, settings);
  }
  return options;
}

int slot_named(const Family& family, nb::handle name) {
  return found(family.find_array(nb::cast<std::string_view>(name)), name);
}

Slots slots_named(const Family& family, nb::handle names) {
  Slots slots;
  for (const nb::handle name : names) slots.set(slot_named(family, name));
  return slots;
}

nb::tuple names_of(const Family& family, Slots slots) {
  nb::list names;
  for (const int slot : each_slot(slots)) names.append(family.name_of(slot));
  return nb::tuple(names);
}

std::array<Slots, 2> results_and_inputs(const Family& family, Slots slots) {
  Slots results;
  for (const int slot : each_slot(slots)) results[slot] = family.field(slot).role != Role::input;
  return {results, slots & ~results};
}

nb::object saved_names(const Family& family, Slots saved) {
  const auto [results, inputs] = results_and_inputs(family, saved);
  return names_of(family, results) + names_of(family, inputs);
}

DType dtype_named(nb::handle name) {
  for (auto dtype = DType::f16; is_known(dtype);
       dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    if (nb::cast<std::string_view>(name) == name_of(dtype)) return dtype;
  }
  refuse_type("dtype", name, "the name of an element type");
}

}  // namespace softlight::python
