#include "options.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <limits>

#include "framework.hpp"

namespace softlight::python {
namespace {

bool is_instance(nb::handle value, const char* module, const char* type) {
  return nb::isinstance(value, nb::module_::import_(module).attr(type));
}

bool is_integer(nb::handle value) {
  return PyLong_CheckExact(value.ptr()) ||
         (!PyBool_Check(value.ptr()) && is_instance(value, "numbers", "Integral"));
}

bool is_sequence(nb::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

bool is_pair(nb::handle value) { return is_sequence(value) && nb::len(value) == 2; }
bool is_array(nb::handle value) { return is_sequence(value) || nb::hasattr(value, "shape"); }

/// A negative number stands for its two's complement, as it does in an int64 array.
std::uint64_t parse_seed_word(nb::handle value) {
  const nb::int_ number(value);
  const std::uint64_t word = number < nb::int_(0) ? PyLong_AsLongLong(number.ptr())
                                                  : PyLong_AsUnsignedLongLong(number.ptr());
  if (PyErr_Occurred() == nullptr) return word;
  PyErr_Clear();
  throw Error(ErrorKind::value,
              std::string("seed holds ") + nb::str(value).c_str() + "; it must fit in 64 bits");
}

bool parse_flag(const char* name, nb::handle value) {
  if (value.is(Py_False)) return false;
  if (!PyLong_Check(value.ptr()) && !is_instance(value, "numpy", "bool_")) {
    refuse_type(name, value, "True or False");
  }
  return nb::cast<bool>(nb::bool_(value));
}

int parse_choice(const char* name, nb::handle value, std::span<const std::string_view> choices) {
  const bool is_text = PyUnicode_Check(value.ptr());
  for (int place = 0; is_text && place < std::ssize(choices); ++place) {
    // Each choice is a literal, and so ends in a zero.
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
    if (PyUnicode_CompareWithASCIIString(value.ptr(), choices[place].data()) == 0) return place;
  }
  std::string allowed;
  for (const std::string_view& choice : choices) {
    allowed += allowed.empty() ? "'" : &choice == &choices.back() ? " or '" : ", '";
    allowed.append(choice).append("'");
  }
  if (!is_text) refuse_type(name, value, allowed.c_str());
  throw Error(ErrorKind::value,
              name + (" is " + std::string(nb::repr(value).c_str())) + "; it must be " + allowed);
}

std::int64_t parse_axis(nb::handle value, const char* allowed) {
  if (!is_integer(value)) refuse_type("dim", value, allowed);
  if (std::int64_t axis = 0; nb::try_cast(nb::int_(value), axis)) return axis;
  throw Error(ErrorKind::index, std::string("dim ") + nb::str(value).c_str() +
                                    " is out of range; an array has at most " +
                                    std::to_string(max_rank) + " axes");
}

Window parse_window(nb::handle value) {
  const auto side = [&](int at) {
    return parse_integer("a side of window", value[at], "an integer");
  };
  if (is_pair(value)) return {side(0), side(1)};
  const std::int64_t width =
      parse_integer("window", value, "an integer or a pair of integers, (left, right)");
  return {std::max(width, std::numeric_limits<std::int64_t>::min() + 1) - 1, 0};
}

int found(int place, nb::handle name) {
  if (place >= 0) return place;
  throw Error(ErrorKind::value, "this call has no " + nb::cast<std::string>(name));
}

}  // namespace

void refuse_type(const char* name, nb::handle value, const char* allowed) {
  throw Error(ErrorKind::type, std::string(name) + " has type " + nb::inst_name(value).c_str() +
                                   "; it must be " + allowed);
}

bool is_number(nb::handle value) {
  return PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr()) ||
         is_instance(value, "numbers", "Real");
}

double parse_number(const char* name, nb::handle value) {
  if (!is_number(value)) {
    const bool is_scale_array = std::string_view(name) == "scale" && is_array(value);
    refuse_type(name, value,
                is_scale_array ? "a real number. For a constant, give float(scale). For one that "
                                 "is learned or varies, multiply the input by it, or give a dense "
                                 "call or a loss a temperature array"
                               : "a real number");
  }
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    throw Error(ErrorKind::value, std::string(name) + " does not fit in f64; it must be finite");
  }
  return number;
}

std::int64_t parse_integer(const char* name, nb::handle value, const char* allowed) {
  if (!is_integer(value)) refuse_type(name, value, allowed);
  std::int64_t integer = 0;
  if (nb::try_cast(nb::int_(value), integer)) return integer;
  throw Error(ErrorKind::value,
              name + (" holds " + std::string(nb::str(value).c_str())) + "; it must fit in int64");
}

Axes parse_axes(nb::handle value) {
  constexpr const char* allowed = "an integer, a tuple of integers or None";
  if (value.is_none()) return Axes::all();
  if (PyLong_CheckExact(value.ptr()) || !is_sequence(value)) return parse_axis(value, allowed);
  Dims axes;
  for (const nb::handle axis : value) axes.push_back(parse_axis(axis, allowed));
  return axes;
}

std::optional<Philox> parse_philox(nb::handle seed) {
  if (is_pair(seed) && is_integer(seed[0]) && is_integer(seed[1])) {
    return Philox{parse_seed_word(seed[0]), parse_seed_word(seed[1])};
  }
  if (is_integer(seed)) return Philox{parse_seed_word(seed), 0};
  if (!is_number(seed) && is_array(seed)) return std::nullopt;
  std::string allowed = "an integer, a pair of integers or an array";
  if (nb::hasattr(seed, "manual_seed")) {
    allowed +=
        ". Draw one from the generator: torch.randint(2**63 - 1, (2,), generator=g, "
        "device=g.device)";
  } else if (nb::hasattr(seed, "integers")) {
    allowed += ". Draw one from the generator: int(g.integers(2**63))";
  }
  refuse_type("seed", seed, allowed.c_str());
}

nb::object to_python(const OptionField& field, int option, const Settings& settings) {
  switch (field.kind) {
    case Kind::flag:
      return nb::bool_(settings.flag(option));
    case Kind::integer:
    case Kind::size:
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
    case Kind::size:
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
