#include "torch/overrides.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <exception>
#include <string>

#include "core/checks.hpp"
#include "pytorch/routing.hpp"
#include "softlight/softlight.hpp"

namespace softlight::python {
namespace {

using torch::Word;

struct Operator {
  const char* name;
  Operation operation;
  /// The original kernels, for the CPU and the GPU.
  std::array<void*, 2> originals = {};
  std::atomic<std::int64_t> served = 0;
  std::atomic<std::int64_t> declined = 0;

  [[nodiscard]] bool is_backward() const { return operation >= Operation::softmax_backward; }

  template <class Function>
  Function* decline(Device device) {
    declined.fetch_add(1, std::memory_order_relaxed);
    return reinterpret_cast<Function*>(originals[static_cast<int>(device.kind)]);
  }
};

constexpr std::size_t dense_count = 4;
std::array<Operator, dense_count + 1> operators{
    {{"_softmax", Operation::softmax},
     {"_log_softmax", Operation::log_softmax},
     {"_softmax_backward_data", Operation::softmax_backward},
     {"_log_softmax_backward_data", Operation::log_softmax_backward},
     {"cross_entropy_loss", Operation::log_softmax}}};

// Set before the first kernel is registered.
const TorchInternals* aten = nullptr;
const TorchEager* loss_eager = nullptr;
void (*warn)(const char* function, const char* file, std::uint32_t line, const char* text);

void warn_once(const Operator& op, const char* reason) {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  warn(op.name, "softlight", 0,
       (std::string("softlight leaves a call to PyTorch: ") + reason).c_str());
}

/// PyTorch has its own errors for a bad call, so only other failures need a warning.
void report(const Operator& op, const Error& error) {
  const ErrorKind kind = error.kind();
  if (kind == ErrorKind::value || kind == ErrorKind::index || kind == ErrorKind::type) return;
  warn_once(op, error.what());
}

/// No exception of Python's can pass through the dispatcher from a kernel in C++. What a signal's
/// handler has raised meanwhile, such as SystemExit, is raised again when Python next runs.
void report(const Operator& op, const nb::python_error& error) {
  const nb::gil_scoped_acquire acquired;
  const nb::module_ threading = nb::module_::import_("threading");
  const std::array failures{PyExc_RuntimeError, PyExc_MemoryError, PyExc_TypeError,
                            PyExc_ValueError, PyExc_IndexError};
  if (std::ranges::any_of(failures, [&](PyObject* type) { return error.matches(type); }) ||
      !threading.attr("current_thread")().is(threading.attr("main_thread")())) {
    return warn_once(op, nb::str(error.value()).c_str());
  }
  const auto raise = [](void* held) {
    const nb::object value = nb::steal(static_cast<PyObject*>(held));
    PyErr_SetObject(value.type().ptr(), value.ptr());
    return -1;
  };
  Py_AddPendingCall(raise, error.value().inc_ref().ptr());
}

/// Absent unless the tensor has floats in memory.
std::optional<View> floats_of(const AtenTensor& tensor) {
  std::optional<View> view = aten->view_of(tensor);
  if (view && view->dtype > DType::f64) view.reset();
  return view;
}

/// Runs the call into a new contiguous tensor, as ATen does. Null if softlight refuses it, or
/// would be slower.
OwnedTensor serve(Operator& op, Arrays& arrays, const ConstView& source, std::int64_t dim,
                  DType dtype, Device device) {
  const Dims& shape = source.shape;
  if (!torch::dense_kernel_pays(op.operation, source, dim, device != Device::cpu())) return nullptr;
  OwnedTensor result = aten->empty(shape, row_major_strides(shape), dtype, device);
  arrays.out.emplace(aten->data_of(*result), dtype, shape);
  Options options;
  options.dim = dim;
  // A y of zeros comes only from `_safe_softmax`, whose gradient is 0 there.
  options.empty = op.is_backward() ? Empty::zero : Empty::nan;
  const auto work = [&](const Context& context) { run(op.operation, arrays, options, context); };
  try {
    aten->run(device, std::cref(work));
  } catch (const Error& error) {
    report(op, error);
    return nullptr;
  }
  op.served.fetch_add(1, std::memory_order_relaxed);
  return result;
}

OwnedTensor take(Word word) { return OwnedTensor(std::bit_cast<AtenTensor*>(word)); }

/// `(Tensor self, int dim, bool half_to_float)`
template <int index>
void forward(Word* stack, std::uint64_t /*arguments*/, std::uint64_t /*results*/) {
  Operator& op = operators[index];
  const OwnedTensor x = take(stack[0]);
  const auto dim = static_cast<std::int64_t>(stack[1]);
  const bool widen = static_cast<std::uint8_t>(stack[2]) != 0;
  const Device device = aten->device_of(*x);
  Arrays arrays;
  arrays.x = floats_of(*x);
  OwnedTensor y;
  if (arrays.x && (!widen || (arrays.x->dtype == DType::f16 && device != Device::cpu()))) {
    y = serve(op, arrays, *arrays.x, dim, widen ? DType::f32 : arrays.x->dtype, device);
  }
  if (!y) {
    const auto original = op.decline<AtenTensor(const AtenTensor&, std::int64_t, bool)>(device);
    y = aten->adopt([&] { return original(*x, dim, widen); });
  }
  stack[0] = std::bit_cast<Word>(y.release());
}

/// `(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)`
template <int index>
void backward(Word* stack, std::uint64_t /*arguments*/, std::uint64_t /*results*/) {
  Operator& op = operators[index];
  const OwnedTensor grad = take(stack[0]);
  const OwnedTensor y = take(stack[1]);
  const auto dim = static_cast<std::int64_t>(stack[2]);
  const auto input_code = static_cast<std::int32_t>(stack[3]);
  const Device device = aten->device_of(*grad);
  const Device y_device = aten->device_of(*y);
  Arrays arrays;
  arrays.grad = floats_of(*grad);
  arrays.y = floats_of(*y);
  OwnedTensor dx;
  if (arrays.grad && arrays.y && arrays.grad->dtype == arrays.y->dtype && device == y_device) {
    const bool was_widened = arrays.y->dtype == DType::f32 && device != Device::cpu() &&
                             input_code == aten->code_of(DType::f16);
    const DType dtype = was_widened ? DType::f16 : arrays.y->dtype;
    if (input_code == aten->code_of(dtype)) {
      dx = serve(op, arrays, *arrays.y, dim, dtype, device);
    }
  }
  if (!dx) {
    using Original = AtenTensor(const AtenTensor&, const AtenTensor&, std::int64_t, std::int8_t);
    const auto original = op.decline<Original>(device == Device::cpu() ? y_device : device);
    dx =
        aten->adopt([&] { return original(*grad, *y, dim, static_cast<std::int8_t>(input_code)); });
  }
  stack[0] = std::bit_cast<Word>(dx.release());
}

/// `(Tensor self, Tensor target, Tensor? weight, int reduction, SymInt ignore_index, float
/// label_smoothing)`. A kernel that is registered from Python would take a third more time.
void cross_entropy(Word* stack, std::uint64_t /*arguments*/, std::uint64_t /*results*/) {
  Operator& op = operators.back();
  const OwnedTensor logits = take(stack[0]);
  const OwnedTensor target = take(stack[1]);
  const std::unique_ptr<Word> optional(std::bit_cast<Word*>(stack[2]));
  const OwnedTensor weight = optional ? take(*optional) : nullptr;
  const auto reduction = static_cast<std::int64_t>(stack[3]);
  const auto ignore_index = static_cast<std::int64_t>(stack[4]);
  const auto smoothing = std::bit_cast<double>(stack[5]);
  try {
    const nb::gil_scoped_acquire acquired;
    const auto shared = [](const OwnedTensor& tensor) {
      return tensor ? aten->to_python(aten->share(*tensor)) : nb::none();
    };
    const nb::object loss = switched_loss(*loss_eager, shared(logits), shared(target),
                                          shared(weight), reduction, ignore_index, smoothing);
    if (!loss.is_none()) {
      op.served.fetch_add(1, std::memory_order_relaxed);
      stack[0] = std::bit_cast<Word>(aten->share(TorchInternals::tensor_of(loss)).release());
      return;
    }
  } catch (const Error& error) {
    report(op, error);
  } catch (const nb::python_error& error) {
    report(op, error);
  }
  using Weight = std::optional<AtenTensor>;
  const auto original = op.decline<AtenTensor(const AtenTensor&, const AtenTensor&, const Weight&,
                                              std::int64_t, std::int64_t, double)>(Device::cpu());
  const Weight lent = weight ? Weight(*weight) : std::nullopt;
  const auto make = [&] {
    return original(*logits, *target, lent, reduction, ignore_index, smoothing);
  };
  stack[0] = std::bit_cast<Word>(aten->adopt(make).release());
}

AtenTensor (*original_logsumexp)(const AtenTensor&, TorchInternals::Integers, bool) = nullptr;

/// `(Tensor self, int[1] dim, bool keepdim)`
void named_logsumexp(Word* stack, std::uint64_t /*arguments*/, std::uint64_t /*results*/) {
  const OwnedTensor x = take(stack[0]);
  const auto dim = torch::take_list<std::int64_t>(stack[1]);
  const bool keepdim = static_cast<std::uint8_t>(stack[2]) != 0;
  const auto make = [&] { return original_logsumexp(*x, {dim.data(), dim.size()}, keepdim); };
  stack[0] = std::bit_cast<Word>(aten->adopt(make).release());
}

constexpr std::array<torch::Kernel, dense_count + 1> kernels{forward<0>, forward<1>, backward<2>,
                                                             backward<3>, cross_entropy};

/// The C ABI has no way to an overridden kernel, and drops the message of an error. So the
/// originals are called as the C++ functions `at::cpu::_softmax` and so on, whose exceptions pass
/// through.
bool find_originals(Device device) {
  for (Operator& op : std::span(operators).first(dense_count)) {
    const std::string name = op.name;
    const std::string mangled = (device == Device::cpu() ? "_ZN2at3cpu" : "_ZN2at4cuda") +
                                std::to_string(name.size()) + name + "ERKNS_6TensorE" +
                                (op.is_backward() ? "S3_lN3c1010ScalarTypeE" : "lb");
    if (!resolve(op.originals[static_cast<int>(device.kind)], mangled.c_str())) return false;
  }
  return true;
}

/// `fill(library)` adds the kernels.
template <class Fill>
nb::object new_library(const char* key, const Fill& fill) {
  aten = TorchInternals::get();
  if (aten == nullptr || !resolve(warn, "aoti_torch_warn")) return nb::none();
  auto* library = new torch::Library("aten", key);
  nb::capsule owner(library,
                    [](void* opened) noexcept { delete static_cast<torch::Library*>(opened); });
  fill(*library);
  return owner;
}

nb::object add_kernels(const char* key, std::size_t first, std::size_t end) {
  return new_library(key, [=](const torch::Library& library) {
    for (std::size_t at = first; at < end; ++at) library.add(operators[at].name, kernels[at]);
  });
}

}  // namespace

nb::object override_dense(const char* key) {
  const Device device = std::string(key) == "CPU" ? Device::cpu() : Device::cuda();
  return find_originals(device) ? add_kernels(key, 0, dense_count) : nb::none();
}

nb::object override_loss(const char* key, const TorchEager& eager) {
  loss_eager = &eager;
  const bool found =
      resolve(operators.back().originals[0],
              "_ZN2at25compositeimplicitautograd18cross_entropy_lossERKNS_6TensorES3_"
              "RKSt8optionalIS1_Elld");
  return found && TorchInternals::knows_more() ? add_kernels(key, dense_count, operators.size())
                                               : nb::none();
}

nb::object bypass_named_logsumexp() {
  const bool found =
      TorchInternals::knows_more() &&
      resolve(original_logsumexp,
              "_ZN2at25compositeexplicitautograd9logsumexpERKNS_6TensorEN3c108ArrayRefIlEEb");
  const auto fill = [](const torch::Library& library) {
    library.add("logsumexp", named_logsumexp);
  };
  return found ? new_library("Named", fill) : nb::none();
}

nb::dict native_counts() {
  nb::dict counts;
  for (const Operator& op : operators) {
    counts[op.name] = nb::make_tuple(op.served.load(), op.declined.load());
  }
  return counts;
}

}  // namespace softlight::python
