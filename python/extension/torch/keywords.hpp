// Reads a dense call's keywords straight from their dictionary. Python would take longer to fill in
// twenty defaults than the rest of a small call's front end takes.
#pragma once

#include <array>
#include <cstdint>

#include "request.hpp"

namespace softlight::python {

class Keywords {
 public:
  /// The score options are the ten from `scale` on, in the order that a Request takes them.
  enum Slot : std::uint8_t {
    scale,
    axis = 10,
    batch_invariant,
    accumulate,
    empty,
    dropout,
    seed,
    return_lse,
    return_undropped,
    keepdim,
    keepdims,
    dtype,
    out,
    x,
    slot_count,
  };
  using Values = std::array<nb::handle, slot_count>;

  /// `defaults` are those of the call's signature, and `absent` the values of what it lacks.
  Keywords(Operation operation, const nb::dict& defaults, const nb::dict& absent);

  [[nodiscard]] const Values& defaults() const { return defaults_; }

  /// The values live as long as `given` does. False if the call has no such keyword.
  [[nodiscard]] bool read(nb::handle given, Values& values) const;

  /// Whether `given` changes nothing in a request: it is empty, or has only `out`.
  [[nodiscard]] static bool are_default(nb::handle given, const Values& values) {
    const Py_ssize_t count = PyDict_Size(given.ptr());
    return count == 0 || (count == 1 && !values[out].is_none());
  }

  [[nodiscard]] nb::object request(nb::handle dim, const Values& values) const;

 private:
  Operation operation_;
  Values defaults_;
  nb::dict slots_;
  nb::list kept_;
};

}  // namespace softlight::python
