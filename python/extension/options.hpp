// Converts options between Python and C++. Types are checked here, and values by the C++ API.
#pragma once

#include <nanobind/nanobind.h>

#include "core/family.hpp"

namespace softlight::python {

namespace nb = nanobind;

[[noreturn]] void refuse_type(const char* name, nb::handle value, const char* allowed);

/// False for a tensor: converting one to float would wait for the GPU and lose its gradient.
bool is_number(nb::handle value);
double parse_number(const char* name, nb::handle value);
std::int64_t parse_integer(const char* name, nb::handle value, const char* allowed = "an integer");
Axes parse_axes(nb::handle value);
/// Returns nothing for an array, or for a list that is not a pair of integers.
std::optional<Philox> parse_philox(nb::handle seed);

/// `name` is what the caller called the option.
void parse_option(const Family& family, int option, const char* name, nb::handle value,
                  Settings& settings);

/// A number, a word or a tuple of integers.
nb::object to_python(const OptionField& field, int option, const Settings& settings);

/// `options` is keyed by the names in the table.
Settings to_settings(const Family& family, const nb::dict& options);
/// The options that were set, keyed by the names in the table.
nb::dict to_options(const Family& family, const Settings& settings);

/// These refuse a name that the table lacks.
int slot_named(const Family& family, nb::handle name);
Slots slots_named(const Family& family, nb::handle names);
nb::tuple names_of(const Family& family, Slots slots);
/// The order in which a call's arrays are saved.
std::array<Slots, 2> results_and_inputs(const Family& family, Slots slots);
nb::object saved_names(const Family& family, Slots saved);

/// Python knows element types by the names of core/dtype.hpp.
DType dtype_named(nb::handle name);

}  // namespace softlight::python
