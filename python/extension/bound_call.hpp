// A call of any family on the arrays of any library that has memory to show: all but JAX.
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

  /// False, unless the array can be used just as it is. `name` is for errors.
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
  /// With one more item, if `last` is not null.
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

/// What an eager call is to a library, beyond running: autograd, autocast and the like.
class Eager {
 public:
  explicit Eager(const Framework& framework) : framework(framework) {}
  virtual ~Eager() = default;

  /// Whether nothing is tracing the thread's calls.
  [[nodiscard]] virtual bool is_open() const { return true; }
  /// Whether `out` is known to be writable, without a look from Python.
  [[nodiscard]] virtual bool may_write(nb::handle out) const { return framework.is_writable(out); }
  /// What the public call returns; or null, before anything is written, if Python must make it.
  [[nodiscard]] virtual nb::object finish(BoundCall& call) const {
    call.run();
    return call.returned();
  }

  const Framework& framework;
};

}  // namespace softlight::python
