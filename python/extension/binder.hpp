// Binds the arguments of a public function to its family's table.
#pragma once

#include <string>
#include <vector>

#include "bound_call.hpp"

namespace softlight::python {

class Binder {
 public:
  /// `fixed` are the options that the function stands for. `defaults` has its parameters in order,
  /// of which `positional` may come by position and `required` must be given; the array at `lead`
  /// picks the library. `libraries` maps each type of array that has been seen to its Eager.
  Binder(std::string_view family, bool backward, const nb::dict& fixed, const nb::dict& defaults,
         int positional, int required, int lead, nb::dict libraries);

  /// Makes the call if all its arrays can be used as they are. Else it returns None, and a front
  /// end must convert them. A small call is bound by host time, and each Python statement shows.
  [[nodiscard]] nb::object shortcut(nb::handle arguments, nb::handle keywords) const;

  /// The options among `keywords` but for `dtype`, which is the library's to name.
  [[nodiscard]] nb::dict options(const nb::dict& keywords) const;

  /// (keyword, array, option) for each parameter, with the table's names or None.
  [[nodiscard]] nb::list parameters() const;

 private:
  struct Parameter {
    std::string name;
    nb::object fallback;
    int slot = -1;
    int option = -1;
    bool is_axis = false;
  };
  /// `dim` and `axis`, where they are not their defaults.
  struct GivenAxes {
    nb::handle dim;
    nb::handle axis;
  };

  /// Whether `value` is no array, and so has been dealt with.
  bool take_option(const Parameter& parameter, nb::handle value, Settings& settings,
                   GivenAxes& axes) const;
  void take_axes(const GivenAxes& axes, Settings& settings) const;
  /// False if the shortcut is closed to this value.
  bool take(const Parameter& parameter, nb::handle value, const Eager& eager, BoundCall& call,
            GivenAxes& axes) const;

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

}  // namespace softlight::python
