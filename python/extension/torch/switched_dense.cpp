// The switch's logsumexp, safe softmax and masked softmax. They run below autograd, so PyTorch's
// own formulas give their derivatives.
#include <algorithm>
#include <limits>

#include "core/checks.hpp"
#include "pytorch/routing.hpp"
#include "torch/overrides.hpp"

namespace softlight::python {
namespace {

/// ATen's `mask_type`.
enum MaskType : std::uint8_t { queries_by_keys, batch_by_keys, elementwise };

/// Absent unless it is a plain tensor of floats.
std::optional<Array> floats(const Framework& framework, nb::handle tensor) {
  std::optional<Array> array = framework.plain(tensor, "x");
  if (array && array->view.dtype > DType::f64) array.reset();
  return array;
}

/// A new contiguous tensor. PyTorch chooses its strides, so that they match even if it is empty.
Array contiguous(const Framework& framework, nb::handle like, const Dims& shape,
                 nb::handle dtype = nb::none()) {
  return framework.checked(like.attr("new_empty")(to_list(shape), nb::arg("dtype") = dtype), "y");
}

nb::object run_into(const Framework& framework, const Array& source, const Array& out,
                    Operation operation, Arrays arrays, const Options& options) {
  arrays.out = out.view;
  framework.run(source, [&](const Context& context) { run(operation, arrays, options, context); });
  return out.owner;
}

/// What a masked kernel needs beside its arguments.
struct Masked {
  Array included;
  Array out;
};

/// ATen's mask is true where an element is left out. Absent unless an `empty_like` of `source` is
/// contiguous: ATen's kernels fill one in row-major order whatever its strides are.
std::optional<Masked> prepare(const Framework& framework, const Array& source, nb::handle mask) {
  const std::optional<Array> given = framework.plain(mask, "mask");
  if (!given || given->view.dtype != DType::boolean || given->device != source.device) return {};
  Array out = framework.empty_like(source, source.view.dtype);
  if (!is_contiguous(out.view.shape, out.view.strides)) return {};
  return Masked{framework.checked(mask.attr("logical_not")(), "mask"), std::move(out)};
}

/// The mask as it broadcasts to x. Absent where ATen would refuse it on x's device.
std::optional<ConstView> lined_up(const View& mask, const Array& x,
                                  std::optional<std::int64_t> type) {
  const Dims& shape = x.view.shape;
  const bool on_cpu = x.device == Device::cpu();
  if (mask.shape == shape) {
    if (on_cpu || (type >= queries_by_keys && type <= elementwise)) return mask;
    return {};
  }
  if (shape.size() != 4 || shape[2] != shape[3]) return {};
  const std::int64_t keys = shape[3];
  if (type == queries_by_keys && mask.shape == Dims{keys, keys}) return mask;
  // ATen's GPU kernel may refuse an odd number of heads.
  if (type == batch_by_keys && mask.shape == Dims{shape[0], keys} && (on_cpu || shape[1] % 2 == 0))
    return ConstView(mask.data, mask.dtype, Dims{shape[0], 1, 1, keys},
                     Dims{mask.strides[0], 0, 0, mask.strides[1]});
  return {};
}

}  // namespace

nb::object switched_logsumexp(const TorchEager& eager, nb::handle tensor,
                              const std::vector<std::int64_t>& dim, bool keepdim) {
  const std::optional<Array> x = floats(eager.framework, tensor);
  // ATen takes an empty `dim` for all axes, or refuses it.
  if (!x || dim.empty()) return nb::none();
  if (dim.size() == 1 && !torch::dense_kernel_pays(Operation::logsumexp, x->view, dim[0],
                                                   x->device != Device::cpu())) {
    return nb::none();
  }
  const Options options{.dim = Dims(std::span(dim))};
  const Dims shape = reduced_shape(x->view.shape, options.dim, keepdim);
  return run_into(eager.framework, *x, contiguous(eager.framework, tensor, shape),
                  Operation::logsumexp, {.x = x->view}, options);
}

nb::object switched_safe_softmax(const TorchEager& eager, nb::handle tensor, std::int64_t dim,
                                 nb::handle dtype) {
  const std::optional<Array> x = floats(eager.framework, tensor);
  if (!x) return nb::none();
  const DType given = x->view.dtype;
  const std::optional<DType> result = dtype.is_none() ? given : eager.framework.float_type(dtype);
  // ATen converts x to the result's type first, so only an exact conversion gives the same result.
  if (!result || (result != given && result < std::max(given, DType::f32))) return nb::none();
  return run_into(eager.framework, *x, contiguous(eager.framework, tensor, x->view.shape, dtype),
                  Operation::softmax, {.x = x->view}, {.dim = dim, .empty = Empty::zero});
}

nb::object switched_masked_softmax(const TorchEager& eager, nb::handle tensor, nb::handle mask,
                                   std::optional<std::int64_t> dim,
                                   std::optional<std::int64_t> mask_type) {
  const std::optional<Array> x = floats(eager.framework, tensor);
  if (!x || !torch::masked_kernel_pays(Operation::softmax, x->view, dim.value_or(-1),
                                       x->device != Device::cpu())) {
    return nb::none();
  }
  const std::optional<Masked> masked = prepare(eager.framework, *x, mask);
  if (!masked) return nb::none();
  Options options{.dim = dim.value_or(-1), .empty = Empty::nan};
  options.mask = lined_up(masked->included.view, *x, mask_type);
  if (!options.mask) return nb::none();

  // In a row with NaN or +inf, ATen makes the masked elements NaN too. The logsumexp shows such a
  // row, and ATen then redoes the call. On a GPU this check is left out, since it would
  // synchronise.
  std::vector<float> lse;
  if (x->device == Device::cpu()) {
    const Dims rows = reduced_shape(x->view.shape, options.dim);
    lse.resize(check_shape("x", rows));
    options.lse.emplace(lse.data(), DType::f32, rows);
  }
  const nb::object y =
      run_into(eager.framework, *x, masked->out, Operation::softmax, {.x = x->view}, options);
  const auto is_sound = [](float each) { return each < std::numeric_limits<float>::infinity(); };
  return std::ranges::all_of(lse, is_sound) ? y : nb::none();
}

nb::object switched_masked_softmax_backward(const TorchEager& eager, nb::handle grad_output,
                                            nb::handle output, nb::handle mask,
                                            std::optional<std::int64_t> dim) {
  const std::optional<Array> grad = floats(eager.framework, grad_output);
  const std::optional<Array> y = floats(eager.framework, output);
  if (!grad || !y || grad->view.dtype != y->view.dtype || grad->device != y->device ||
      grad->view.shape != y->view.shape ||
      !torch::masked_kernel_pays(Operation::softmax_backward, y->view, dim.value_or(-1),
                                 y->device != Device::cpu())) {
    return nb::none();
  }
  const std::optional<Masked> masked = prepare(eager.framework, *grad, mask);
  if (!masked || masked->included.view.shape != y->view.shape) return nb::none();
  return run_into(eager.framework, *y, masked->out, Operation::softmax_backward,
                  {.y = y->view, .grad = grad->view},
                  {.dim = dim.value_or(-1), .mask = masked->included.view});
}

}  // namespace softlight::python
