#include "torch/overrides.hpp"

#include <atomic>
#include <bit>
#include <exception>
#include <string>

#include "preparing.hpp"
#include "softlight/softlight.hpp"
#include "torch/aten.hpp"
#include "torch/routing.hpp"
#include "torch/threads.hpp"

namespace softlight::python {
namespace {

namespace nb = nanobind;

/// An argument or a result in the stable C ABI. A kernel owns the tensors among its arguments.
using Word = std::uint64_t;
using Kernel = void (*)(Word* stack, std::uint64_t arguments, std::uint64_t results);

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

std::array<Operator, 4> operators{
    {{"_softmax", Operation::softmax},
     {"_log_softmax", Operation::log_softmax},
     {"_softmax_backward_data", Operation::softmax_backward},
     {"_log_softmax_backward_data", Operation::log_softmax_backward}}};

// Set before the first kernel is registered.
const Aten* aten = nullptr;
const TorchThreads* threads = nullptr;
void (*warn)(const char* function, const char* file, std::uint32_t line, const char* text);
std::int32_t (*delete_library)(void* library);

/// PyTorch's allocator hands freed workspace only to later work on the same stream.
struct Scratch {
  Device device;
  OwnedTensor tensor = nullptr;

  static void* allocate(void* user, std::size_t size) {
    Scratch& scratch = *static_cast<Scratch*>(user);
    try {
      scratch.tensor =
          aten->empty({static_cast<std::int64_t>(size)}, {1}, DType::u8, scratch.device);
      return aten->data_of(*scratch.tensor);
    } catch (const std::exception&) {
      return nullptr;
    }
  }
};

Dims row_major_strides(const Dims& shape) {
  std::array<std::int64_t, max_rank> strides;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    if (shape[axis] > 1) __builtin_mul_overflow(stride, shape[axis], &stride);
  }
  return std::span<const std::int64_t>(strides.data(), shape.size());
}

/// Runs the call into a new contiguous tensor, as ATen does. Null if softlight refuses it, or
/// would be slower.
OwnedTensor serve(Operator& op, Arrays& arrays, const ConstView& source, std::int64_t dim,
                  DType dtype, Device device) {
  const Dims& shape = source.shape;
  if (!dense_kernel_pays(op.operation, source, dim, device != Device::cpu())) return nullptr;
  OwnedTensor result = aten->empty(shape, row_major_strides(shape), dtype, device);
  arrays.out.emplace(aten->data_of(*result), dtype, shape);
  Options options;
  options.dim = dim;
  // A y of zeros comes only from `_safe_softmax`, whose gradient is 0 there.
  options.empty = op.is_backward() ? Empty::zero : Empty::nan;
  Scratch scratch{device};
  const auto work = [&](const Context& context) { run(op.operation, arrays, options, context); };
  try {
    const bool computes = !is_preparing() || rehearse(work);
    if (computes && device.kind == Device::Kind::cpu) {
      work(threads->context());
    } else if (computes) {
      work({device, aten->stream(device.index), {nullptr, 0, Scratch::allocate, &scratch}});
    }
  } catch (const Error& error) {
    static std::atomic_flag warned;
    const bool bad_call = error.kind() == ErrorKind::value || error.kind() == ErrorKind::index;
    if (!bad_call && !warned.test_and_set()) {
      const std::string text = std::string("softlight leaves a call to PyTorch: ") + error.what();
      warn(op.name, "softlight", 0, text.c_str());
    }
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
  arrays.x = aten->view_of(*x);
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
  arrays.grad = aten->view_of(*grad);
  arrays.y = aten->view_of(*y);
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

constexpr std::array<Kernel, 4> kernels{forward<0>, forward<1>, backward<2>, backward<3>};

/// The C ABI has no way to an overridden kernel, and drops the message of an error. So the
/// originals are called as the C++ functions `at::cpu::_softmax` and so on, whose exceptions pass
/// through.
bool find_originals(Device device) {
  for (Operator& op : operators) {
    const std::string name = op.name;
    const std::string mangled = (device == Device::cpu() ? "_ZN2at3cpu" : "_ZN2at4cuda") +
                                std::to_string(name.size()) + name + "ERKNS_6TensorE" +
                                (op.is_backward() ? "S3_lN3c1010ScalarTypeE" : "lb");
    if (!aten->resolve(op.originals[static_cast<int>(device.kind)], mangled.c_str())) return false;
  }
  return true;
}

}  // namespace

nb::object override_dense(const char* key) {
  constexpr std::uint64_t abi_of_2_10 = (std::uint64_t{2} << 56) | (std::uint64_t{10} << 48);
  const Device device = std::string(key) == "CPU" ? Device::cpu() : Device::cuda();
  std::int32_t (*open_library)(const char*, const char*, const char*, std::uint32_t, void**);
  std::int32_t (*add_kernel)(void*, const char*, Kernel, std::uint64_t);
  aten = Aten::get();
  if (aten == nullptr || !aten->serves(device) || !find_originals(device) ||
      !aten->resolve(warn, "aoti_torch_warn") ||
      !aten->resolve(open_library, "aoti_torch_library_init_impl") ||
      !aten->resolve(add_kernel, "torch_library_impl") ||
      !aten->resolve(delete_library, "aoti_torch_delete_library_object")) {
    return nb::none();
  }
  if (threads == nullptr) threads = new TorchThreads;

  void* library = nullptr;
  if (open_library("aten", key, "softlight", 0, &library) != 0) return nb::none();
  nb::capsule owner(library, [](void* opened) noexcept { delete_library(opened); });
  for (std::size_t at = 0; at < operators.size(); ++at) {
    if (add_kernel(library, operators[at].name, kernels[at], abi_of_2_10) != 0) return nb::none();
  }
  return owner;
}

nb::dict dense_counts() {
  nb::dict counts;
  for (const Operator& op : operators) {
    counts[op.name] = nb::make_tuple(op.served.load(), op.declined.load());
  }
  return counts;
}

}  // namespace softlight::python
