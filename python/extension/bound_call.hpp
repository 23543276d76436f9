// A call of any family on arrays whose memory can be read directly: NumPy's, CuPy's or PyTorch's.
#pragma once

#include "core/family.hpp"
#include "framework.hpp"

namespace softlight::python {

class BoundCall : public FamilyCall {
 public:
  BoundCall(const Framework& framework, const Family& family, bool backward,
            const Settings& settings)
      : FamilyCall(family, backward, settings), framework_(framework) {}
  /// `call` is a Call of softlight/_frontends/call.py, whose arrays a front end has made readable.
  BoundCall(const Framework& framework, nb::handle call);

  /// Sets the array and returns true if it can be used as it is. `name` is for error messages.
  [[nodiscard]] bool try_set(int slot, nb::handle array, const char* name);
  void set(int slot, Array array);

  [[nodiscard]] nb::handle owner(int slot) const { return owners_[slot]; }
  [[nodiscard]] Device device(int slot) const { return devices_[slot]; }
  [[nodiscard]] Array array(int slot) const {
    return {owners_[slot], arrays[slot], devices_[slot]};
  }

  /// Makes the outputs that the call lacks, and runs it.
  void run();

  /// After `run`: the outputs that a caller sees.
  [[nodiscard]] Slots visible() const;
  /// The Python objects in `slots`, followed by `last` if it is not null.
  [[nodiscard]] nb::tuple owners(Slots slots, nb::handle last = {}) const;
  /// The one visible output, or a tuple of them.
  [[nodiscard]] nb::object returned() const;

  /// A Shard of softlight/distributed/_shards.py, if the rows are spread over processes.
  nb::object place;

 private:
  [[nodiscard]] Array allocate(const Output& output, const Array& source) const;
  void run_on_shard(const Array& source);

  const Framework& framework_;
  std::array<nb::object, slot_count> owners_;
  std::array<Device, slot_count> devices_;
  Slots outputs_;
};

/// What a library adds to running an eager call, such as autograd and autocast.
class Eager {
 public:
  explicit Eager(const Framework& framework) : framework(framework) {}
  virtual ~Eager() = default;

  /// Whether nothing is tracing the thread's calls.
  [[nodiscard]] virtual bool is_open() const { return true; }
  /// Whether `out` is known to be writable without asking Python.
  [[nodiscard]] virtual bool may_write(nb::handle out) const { return framework.is_writable(out); }
  /// Runs the call and returns its result. Returns null, with nothing written, if Python must make
  /// the call instead.
  [[nodiscard]] virtual nb::object finish(BoundCall& call) const {
    call.run();
    return call.returned();
  }

  const Framework& framework;
};

}  // namespace softlight::python
