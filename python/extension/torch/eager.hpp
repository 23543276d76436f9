// What PyTorch adds to an eager call of any family: autocast, a seed for dropout, and autograd.
#pragma once

#include <vector>

#include "bound_call.hpp"
#include "torch/internals.hpp"

namespace softlight::python {

/// What a node of autograd's graph keeps of its forward call, beside the saved tensors.
struct Recorded {
  /// The fields of a Tape of softlight/_frontends/torch/autograd.py.
  [[nodiscard]] nb::tuple describe() const;

  const Family* family;
  Settings settings;
  Slots wanted;
  Slots saved;
  Slots results;
  DType dtype;  // of the first input
  /// The other wanted inputs that are not saved, without their values.
  std::vector<std::pair<int, View>> stand_ins;
  nb::object shard;
};

/// The `forward` of Softlight in softlight/_frontends/torch/autograd.py, without a Python frame.
nb::object node_forward(nb::handle saving_hooks, nb::handle take_notes);

class TorchEager final : public Eager {
 public:
  /// The attributes of `hooks` are those of _Hooks in softlight/_frontends/torch/autograd.py.
  TorchEager(const Framework& framework, nb::handle hooks);

  [[nodiscard]] bool is_open() const override { return !modes().traced; }
  [[nodiscard]] bool may_write(nb::handle out) const override;
  [[nodiscard]] nb::object finish(BoundCall& call) const override;

  /// Whether a call on these tensors must go through an operator.
  [[nodiscard]] bool is_traced(const nb::tuple& tensors) const;
  [[nodiscard]] bool autocasts() const { return modes().autocast; }
  [[nodiscard]] bool records(nb::handle tensor) const;
  [[nodiscard]] bool saves_through_hooks() const;

  /// The result of the node's `backward`, or None if Python must compute it.
  [[nodiscard]] nb::object backward(const Recorded& recorded, nb::handle saved,
                                    nb::handle grads) const;

 private:
  struct Modes {
    bool traced = false;
    bool autocast = false;
  };
  struct KnownModes {
    std::optional<LocalKeys> keys;
    Modes modes;
  };
  /// Where a family's table has the names that mean something to PyTorch; -1 if it lacks one.
  struct Places {
    const Family* family;
    int dtype;
    int dropout;
    int philox;
    int seed;
    int inplace_backward;
    int row_major_gradient;
  };

  [[nodiscard]] Modes modes() const;
  [[nodiscard]] const Places& places_of(const Family& family) const;
  void add_autocast_and_seed(BoundCall& call, bool has_out) const;
  [[nodiscard]] nb::object record(const BoundCall& call) const;

  const TorchInternals* internals_;
  bool (*grad_is_enabled_)() = nullptr;
  std::vector<Places> places_;
  /// The modes for the last two key sets, latest first. Forward and backward passes have different
  /// keys.
  mutable std::array<KnownModes, 2> recent_;
  nb::object tensor_type_;
  nb::object record_;
  nb::object record_view_;
  nb::object saving_hooks_;
  nb::object read_modes_;
  nb::object dual_level_owner_;
  nb::object dual_level_name_;
  nb::object base_name_;
  nb::object increment_version_;
  nb::object no_level_ = nb::int_(-1);
  nb::object seed_limit_ = nb::int_(INT64_MAX);
};

}  // namespace softlight::python
