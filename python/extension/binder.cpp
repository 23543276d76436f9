// Binds the arguments of a public function to its family's table.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.hpp"
#include "bound_call.hpp"
#include "core/ambiguity.hpp"
#include "families/families.hpp"
#include "options.hpp"

namespace softlight::python {
namespace {

using namespace std::string_view_literals;

struct Parameter {
  std::string name;
  nb::object fallback;
  int slot = -1;
  int option = -1;
  bool is_axis = false;
};

/// The arguments `dim` and `axis`. Each is null if it was left at its default.
struct GivenAxes {
  nb::handle dim;
  nb::handle axis;
};

class Binder {
 public:
  /// `fixed` holds the options that the function implies. `defaults` lists its parameters in order:
  /// the first `positional` may be passed by position, and the first `required` must be passed. The
  /// array at index `lead` picks the library. `libraries` maps each array type seen so far to its
  /// Eager.
  Binder(std::string_view family, bool backward, const nb::dict& fixed, const nb::dict& defaults,
         int positional, int required, int lead, nb::dict libraries)
      : family_(family_named(family)),
        backward_(backward),
        fixed_(to_settings(family_, fixed)),
        positional_(positional),
        required_(required),
        lead_(lead),
        libraries_(std::move(libraries)) {
    for (const auto [keyword, fallback] : defaults) {
      Parameter parameter{nb::cast<std::string>(keyword), nb::borrow(fallback)};
      parameter.is_axis = parameter.name == "axis";
      const std::string meant = parameter.is_axis              ? "dim"
                                : parameter.name == "keepdims" ? "keepdim"
                                                               : parameter.name;
      for (int option = 0; option < std::ssize(family_.options); ++option) {
        const OptionField& field = family_.options[option];
        if ((field.keyword.empty() ? field.name : field.keyword) == meant)
          parameter.option = option;
      }
      for (int slot = slot_count - 1; slot >= 0; --slot) {
        if (slot % max_arrays >= std::ssize(family_.arrays)) continue;
        const bool may_be_given =
            backward || family_.field(slot).role == Role::input || meant == "out";
        if (may_be_given && (backward || slot < max_arrays) &&
            family_.keyword_of(slot, backward) == meant) {
          parameter.slot = slot;
        }
      }
      if (parameter.slot < 0 && parameter.option < 0) refuse(meant.c_str(), "is not in the table");
      if (parameter.name == "dim") default_dim_ = parameter.fallback;
      places_[keyword] = parameters_.size();
      parameters_.push_back(std::move(parameter));
    }
  }

  /// Makes the call if all its arrays can be used as they are. Otherwise returns None, and a Python
  /// front end converts them. This matters because host time dominates a small call.
  [[nodiscard]] nb::object shortcut(nb::handle arguments, nb::handle keywords) const {
    const Py_ssize_t count = PyTuple_Size(arguments.ptr());
    if (count <= lead_ || count > positional_ || !PyDict_Check(keywords.ptr())) return nb::none();
    const nb::handle lead = PyTuple_GetItem(arguments.ptr(), lead_);
    const nb::handle found = PyDict_GetItem(libraries_.ptr(), lead.type().ptr());
    if (!found.is_valid()) return nb::none();
    const Eager& eager = *nb::inst_ptr<Eager>(found);
    if (!eager.is_open()) return nb::none();

    BoundCall call(eager.framework, family_, backward_, fixed_);
    GivenAxes axes;
    for (Py_ssize_t place = 0; place < count; ++place) {
      const nb::handle value = PyTuple_GetItem(arguments.ptr(), place);
      if (!take(parameters_[place], value, eager, call, axes)) return nb::none();
    }
    Py_ssize_t missing = required_ - count;
    PyObject* keyword = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t next = 0; PyDict_Next(keywords.ptr(), &next, &keyword, &value) != 0;) {
      PyObject* const known = PyDict_GetItem(places_.ptr(), keyword);
      const Py_ssize_t place = known == nullptr ? -1 : PyLong_AsSsize_t(known);
      if (place < count || !take(parameters_[place], value, eager, call, axes)) return nb::none();
      if (place < required_) --missing;
    }
    if (missing > 0) return nb::none();
    take_axes(axes, call.settings);
    if (!ambiguities(call).empty()) return nb::none();
    nb::object result = eager.finish(call);
    return result.is_valid() ? result : nb::none();
  }

  /// Parses the options among `keywords`, except `dtype`, which the front end translates.
  [[nodiscard]] nb::dict options(const nb::dict& keywords) const {
    Settings settings = fixed_;
    GivenAxes axes;
    for (const auto [keyword, value] : keywords) {
      take_option(parameters_[nb::cast<std::size_t>(places_[keyword])], value, settings, axes);
    }
    take_axes(axes, settings);
    return to_options(family_, settings);
  }

  /// (keyword, array, option) for each parameter, with the table's names or None.
  [[nodiscard]] nb::list parameters() const {
    nb::list all;
    for (const auto& [name, fallback, slot, option, is_axis] : parameters_) {
      all.append(nb::make_tuple(name, slot < 0 ? nb::none() : nb::cast(family_.name_of(slot)),
                                option < 0 ? nb::none() : nb::cast(family_.options[option].name)));
    }
    return all;
  }

 private:
  /// Parses `value` as an option. Returns false for an array or a dtype, which the caller handles.
  bool take_option(const Parameter& parameter, nb::handle value, Settings& settings,
                   GivenAxes& axes) const {
    // Where an array is allowed, even the default number is recorded, so that no front end mistakes
    // it for an array.
    if (value.is(parameter.fallback) && (parameter.slot < 0 || value.is_none())) return true;
    if (parameter.option < 0) return value.is_none();
    if (parameter.option == 0) {
      (parameter.is_axis ? axes.axis : axes.dim) = value;
      return true;
    }
    const Kind kind = family_.options[parameter.option].kind;
    const char* name = parameter.name.c_str();
    if (kind == Kind::dtype) return false;
    if (parameter.slot >= 0) {
      if (value.is_none() && kind == Kind::philox) return true;
      if (value.is_none()) refuse_type(name, value, "a real number or an array");
      if (kind == Kind::philox ? !parse_philox(value) : !is_number(value)) return false;
    }
    parse_option(family_, parameter.option, name, value, settings);
    return true;
  }

  void take_axes(const GivenAxes& axes, Settings& settings) const {
    if (axes.axis.is_valid() && axes.dim.is_valid() && !axes.dim.equal(default_dim_)) {
      throw Error(ErrorKind::type, "got both dim and axis; they mean the same, so give one");
    }
    const nb::handle given = axes.axis.is_valid() ? axes.axis : axes.dim;
    if (given.is_valid() && !given.is(default_dim_))
      parse_option(family_, 0, "dim", given, settings);
  }

  /// Adds `value` to the call. Returns false if the shortcut cannot handle it.
  bool take(const Parameter& parameter, nb::handle value, const Eager& eager, BoundCall& call,
            GivenAxes& axes) const {
    // Test for an array first, since finding out that a value is not a number is slow.
    const bool is_array = parameter.slot >= 0 && eager.framework.is_own(value);
    if (!is_array && take_option(parameter, value, call.settings, axes)) return true;
    if (parameter.slot < 0) {
      const std::optional<DType> dtype = eager.framework.float_type(value);
      if (dtype) call.settings.set_integer(parameter.option, static_cast<int>(*dtype));
      return dtype.has_value();
    }
    const char* name = parameter.name.c_str();
    if (is_array) {
      return call.try_set(parameter.slot, value, name) &&
             (parameter.name != "out"sv || eager.may_write(value));
    }
    const bool is_list = PyList_CheckExact(value.ptr()) || PyTuple_CheckExact(value.ptr());
    const auto count = is_list && parameter.name == "bias"sv ? static_cast<int>(nb::len(value)) : 0;
    if (count < 1 || count > 2 || !call.try_set(parameter.slot, value[0], name)) return false;
    // Two numbers may be meant as one array.
    return count == 1 || (call.try_set(parameter.slot + 1, value[1], name) &&
                          !call.arrays[parameter.slot].shape.empty());
  }

  const Family& family_;
  bool backward_;
  Settings fixed_;
  std::vector<Parameter> parameters_;
  nb::dict places_;
  nb::object default_dim_;
  int positional_;
  int required_;
  int lead_;
  nb::dict libraries_;
};

}  // namespace

/// Methods on the hot path use only nb::sig, since nb::arg would disable nanobind's fast path.
void bind_binder(const nb::module_& module) {
  nb::class_<Binder>(module, "Binder")
      .def(nb::init<std::string_view, bool, const nb::dict&, const nb::dict&, int, int, int,
                    nb::dict>(),
           "family"_a, "backward"_a, "fixed"_a, "defaults"_a, "positional"_a, "required"_a,
           "lead"_a, "libraries"_a)
      .def("shortcut", &Binder::shortcut,
           nb::sig("def shortcut(self, arguments: tuple, keywords: dict, /) -> typing.Any"))
      .def("options", &Binder::options,
           nb::sig("def options(self, keywords: dict, /) -> dict[str, typing.Any]"))
      .def("parameters", &Binder::parameters,
           nb::sig("def parameters(self) -> list[tuple[str, str | None, str | None]]"));
}

}  // namespace softlight::python
