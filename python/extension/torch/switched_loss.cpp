// The switch's cross-entropy. It is registered above autograd, since ATen's is a composite.
#include "families/families.hpp"
#include "pytorch/routing.hpp"
#include "softlight/loss.hpp"
#include "torch/overrides.hpp"

namespace softlight::python {
namespace {

/// Indexed by ATen's reduction codes.
constexpr std::array reductions{Reduction::none, Reduction::mean, Reduction::sum};

struct Names {
  int target = loss_family.find_array("target");
  int weight = loss_family.find_array("weight");
  int reduction = loss_family.find_option("reduction");
  int ignore_index = loss_family.find_option("ignore_index");
  int label_smoothing = loss_family.find_option("label_smoothing");
  /// ATen's special values and strides.
  Settings like_aten = [] {
    Settings settings(loss_family.options);
    settings.set_integer(loss_family.find_option("empty"), static_cast<int>(Empty::nan));
    settings.set_integer(loss_family.find_option("row_major_gradient"), 1);
    return settings;
  }();
};

}  // namespace

nb::object switched_loss(const TorchEager& eager, nb::handle logits, nb::handle target,
                         nb::handle weight, std::int64_t reduction, std::int64_t ignore_index,
                         double label_smoothing) {
  static const Names names;
  BoundCall call(eager.framework, loss_family, false, names.like_aten);
  // Tracers and transforms get the operators that they know.
  if (!eager.is_open() || !call.try_set(0, logits, "logits")) return nb::none();
  const View& x = call.arrays[0];
  const std::int64_t elements = check_shape("logits", x.shape);
  if (x.shape.empty() || elements == 0) return nb::none();
  const int axis = std::min(x.shape.size() - 1, 1);
  const bool on_gpu = call.device(0) != Device::cpu();
  if (!torch::fused_loss_pays(x, on_gpu)) return nb::none();

  // The CPU's autocast has widened the logits by now, while CUDA's would widen a later step.
  const bool widens = on_gpu && eager.autocasts();
  const auto is_alike = [&](int slot) {
    const DType dtype = call.arrays[slot].dtype;
    return widens && x.dtype != DType::f64 ? dtype < DType::f64 : dtype == x.dtype;
  };
  if (!call.try_set(names.target, target, "target") || eager.records(target)) return nb::none();
  const View& given = call.arrays[names.target];
  const bool fits = given.shape == x.shape
                        ? is_alike(names.target) && ignore_index < 0
                        : given.dtype == DType::i64 && given.shape == reduced_shape(x.shape, axis);
  if (!fits || reduction < 0 || reduction >= std::ssize(reductions) ||
      !(weight.is_none() ||
        (call.try_set(names.weight, weight, "weight") && is_alike(names.weight)))) {
    return nb::none();
  }
  // PyTorch's loss does not save the logits, so a program may overwrite them. Saved-tensor hooks
  // would hide that change.
  if (eager.records(logits) && eager.saves_through_hooks()) return nb::none();

  call.settings.set_dim(axis);
  call.settings.set_integer(names.reduction, static_cast<int>(reductions[reduction]));
  call.settings.set_integer(names.ignore_index, ignore_index);
  call.settings.set_number(names.label_smoothing, label_smoothing);
  nb::object loss = eager.finish(call);
  if (!loss.is_valid()) return nb::none();
  return widens || x.dtype >= DType::f32 ? loss : loss.attr("to")(logits.attr("dtype"));
}

}  // namespace softlight::python
