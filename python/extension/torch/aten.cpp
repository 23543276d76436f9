#include "torch/aten.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "core/dtype.hpp"

namespace softlight::python {
namespace {

namespace nb = nanobind;

constexpr const char* local_keys_name = "_ZN3c104impl26raw_local_dispatch_key_setE";

void check(std::int32_t status) {
  if (status != 0) throw Error(ErrorKind::unavailable, "a function of PyTorch's C ABI failed");
}

template <class Result>
Result ask(std::int32_t (*getter)(const AtenTensor*, Result*), const AtenTensor& tensor) {
  Result result{};
  check(getter(&tensor, &result));
  return result;
}

/// Whether a Python tensor starts with its `at::Tensor`. A tracer may be active, so the sample is
/// one that PyTorch makes without its dispatcher.
bool has_known_layout() {
  const nb::object sample = nb::module_::import_("torch").attr("Generator")().attr("get_state")();
  const nb::object impl = nb::getattr(sample, "_cdata", nb::none());
  return !impl.is_none() && PyLong_AsVoidPtr(impl.ptr()) == Aten::tensor_of(sample).impl;
}

}  // namespace

void* open_libtorch() {
  const nb::str path(nb::module_::import_("torch._C").attr("__file__"));
  return dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

void DeleteTensor::operator()(AtenTensor* tensor) const { Aten::get()->delete_(tensor); }

const Aten* Aten::get() {
  // Not a guarded static: loading runs Python, which may hand the GIL to a second caller.
  static const Aten* loaded = nullptr;
  static bool tried = false;
  if (tried) return loaded;
  std::unique_ptr<Aten> aten(new Aten);
  const bool complete = aten->load();
  if (complete && !tried) loaded = aten.release();
  tried = true;
  return loaded;
}

bool Aten::load() {
  const char* wanted = std::getenv("SOFTLIGHT_TORCH_INTERNALS");  // NOLINT(concurrency-mt-unsafe)
  if (wanted != nullptr && std::string_view(wanted) == "0") return false;
  library_ = open_libtorch();
  if (library_ == nullptr || !has_known_layout()) return false;

  // A build for the CPU alone has neither of these.
  resolve(stream_, "aoti_torch_get_current_cuda_stream");
  resolve(empty_on_gpu_,
          "_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_NS1_10ScalarTypeE"
          "St8optionalINS1_6DeviceEE");
  return load_codes() && symbol(local_keys_name) != nullptr &&
         resolve(grad_is_enabled_, "aoti_torch_grad_mode_is_enabled") &&
         resolve(new_undefined_, "aoti_torch_new_uninitialized_tensor") &&
         resolve(delete_, "aoti_torch_delete_tensor_object") &&
         resolve(rank_, "aoti_torch_get_dim") &&
         resolve(offset_, "aoti_torch_get_storage_offset") &&
         resolve(shape_, "aoti_torch_get_sizes") && resolve(strides_, "aoti_torch_get_strides") &&
         resolve(dtype_, "aoti_torch_get_dtype") && resolve(layout_, "aoti_torch_get_layout") &&
         resolve(device_type_, "aoti_torch_get_device_type") &&
         resolve(device_index_, "aoti_torch_get_device_index") &&
         resolve(const_data_, "torch_get_const_data_ptr") &&
         resolve(data_, "torch_get_mutable_data_ptr") &&
         resolve(is_neg_, "_ZN2at6native6is_negERKNS_6TensorE") &&
         resolve(is_inference_, "_ZN2at6native12is_inferenceERKNS_6TensorE") &&
         resolve(requires_grad_, "_ZNK3c1010TensorImpl13requires_gradEv") &&
         resolve(bump_version_, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE") &&
         (resolve(wrap_, "_Z16THPVariable_WrapON2at10TensorBaseE") ||
          resolve(wrap_, "_Z16THPVariable_WrapRKN2at10TensorBaseE")) &&
         resolve(empty_on_cpu_,
                 "_ZN2at6detail17empty_strided_cpuEN3c108ArrayRefIlEES3_NS1_10ScalarTypeEb");
}

bool Aten::load_codes() {
  const auto read = [&](std::int32_t& code, const char* name) {
    std::int32_t (*constant)() = nullptr;
    if (resolve(constant, name)) code = constant();
    return constant != nullptr;
  };
  const auto read_type = [&](DType dtype, const char* name) {
    return read(codes_[static_cast<int>(dtype)], name);
  };
  return read_type(DType::f16, "aoti_torch_dtype_float16") &&
         read_type(DType::bf16, "aoti_torch_dtype_bfloat16") &&
         read_type(DType::f32, "aoti_torch_dtype_float32") &&
         read_type(DType::f64, "aoti_torch_dtype_float64") &&
         read_type(DType::u8, "aoti_torch_dtype_uint8") &&
         read(strided_code_, "aoti_torch_layout_strided") &&
         read(meta_code_, "aoti_torch_device_type_meta") &&
         read(cuda_code_, "aoti_torch_device_type_cuda");
}

void* Aten::symbol(const char* name) const { return dlsym(library_, name); }

LocalKeys Aten::local_keys() const {
  // For a thread-local variable, dlsym gives the calling thread's copy.
  thread_local const LocalKeys* keys = nullptr;
  if (keys == nullptr) keys = static_cast<const LocalKeys*>(symbol(local_keys_name));
  return *keys;
}

OwnedTensor Aten::undefined() const {
  AtenTensor* tensor = nullptr;
  check(new_undefined_(&tensor));
  return OwnedTensor(tensor);
}

nb::object Aten::to_python(OwnedTensor tensor) const {
  nb::object object = nb::steal(wrap_(*tensor));
  if (!object.is_valid()) throw nb::python_error();
  return object;
}

bool Aten::is_strided(const AtenTensor& tensor) const {
  return ask(layout_, tensor) == strided_code_;
}

bool Aten::is_meta(const AtenTensor& tensor) const {
  return ask(device_type_, tensor) == meta_code_;
}

bool Aten::is_16_bit_on_gpu(const AtenTensor& tensor) const {
  const std::int32_t code = ask(dtype_, tensor);
  return (code == code_of(DType::f16) || code == code_of(DType::bf16)) &&
         ask(device_type_, tensor) == cuda_code_;
}

std::optional<ConstView> Aten::view_of(const AtenTensor& tensor) const {
  const auto floats = std::span(codes_).first(static_cast<int>(float_types.last) + 1);
  const auto found = std::ranges::find(floats, ask(dtype_, tensor));
  const auto rank = static_cast<std::size_t>(ask(rank_, tensor));
  if (found == floats.end() || rank > max_rank) return std::nullopt;
  const auto dtype = static_cast<DType>(found - floats.begin());
  const std::span<const std::int64_t> shape(ask(shape_, tensor), rank);
  const void* data = ask(const_data_, tensor);
  // A tensor whose storage was freed reports its offset from a null pointer.
  if (reinterpret_cast<std::intptr_t>(data) == ask(offset_, tensor) * size_of(dtype) &&
      std::ranges::find(shape, 0) == shape.end()) {
    return std::nullopt;
  }
  return std::optional<ConstView>(std::in_place, data, dtype, shape,
                                  std::span<const std::int64_t>(ask(strides_, tensor), rank));
}

Device Aten::device_of(const AtenTensor& tensor) const {
  return ask(device_type_, tensor) == cuda_code_ ? Device::cuda(ask(device_index_, tensor))
                                                 : Device::cpu();
}

void* Aten::data_of(const AtenTensor& tensor) const { return ask(data_, tensor); }

OwnedTensor Aten::empty(const Dims& shape, const Dims& strides, DType dtype, Device device) const {
  const auto rank = static_cast<std::size_t>(shape.size());
  const Integers sizes{shape.begin(), rank};
  const Integers steps{strides.begin(), rank};
  const auto code = static_cast<std::int8_t>(code_of(dtype));
  const Place gpu{static_cast<std::int8_t>(cuda_code_), static_cast<std::int8_t>(device.index)};
  return adopt([&] {
    return device.kind == Device::Kind::cpu ? empty_on_cpu_(sizes, steps, code, false)
                                            : empty_on_gpu_(sizes, steps, code, gpu);
  });
}

void* Aten::stream(int gpu) const {
  void* stream = nullptr;
  check(stream_(gpu, &stream));
  return stream;
}

}  // namespace softlight::python
