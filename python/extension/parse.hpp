// Python values as C++ ones. A wrong type is refused here; the C++ API judges the values.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "softlight/softlight.hpp"

namespace softlight::python {

namespace nb = nanobind;

[[noreturn]] void refuse_type(const char* name, nb::handle value, const char* allowed);

template <std::size_t count>
std::array<nb::handle, count> unpack(nb::handle tuple) {
  std::array<nb::handle, count> items;
  for (std::size_t index = 0; index < count; ++index) {
    items[index] = PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(index));
    if (!items[index].is_valid()) throw nb::python_error();
  }
  return items;
}

/// A tensor converts to float too, but that would wait for the GPU and lose its gradient.
bool is_number(nb::handle value);
double parse_number(const char* name, nb::handle value);
std::int64_t parse_integer(const char* name, nb::handle value, const char* allowed = "an integer");
bool parse_flag(const char* name, nb::handle value);

/// The place of a word among `choices`.
int parse_choice(const char* name, nb::handle value, std::span<const std::string_view> choices);

/// Both are for `dim`.
std::int64_t parse_axis(nb::handle value, const char* allowed);
Axes parse_axes(nb::handle value);
Window parse_window(nb::handle value);
/// Nothing for an array, or for a list that is no pair of integers.
std::optional<Philox> parse_philox(nb::handle seed);

}  // namespace softlight::python
