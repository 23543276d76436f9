#include "torch/internals.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace softlight::python {
namespace {

namespace nb = nanobind;

/// To add a release, list it here and run the Python tests under it.
constexpr std::array<std::string_view, 3> tested_releases{"2.10.", "2.11.", "2.16."};
/// The release that has also been tested on a GPU.
constexpr std::string_view best_known_release = "2.11.";

constexpr const char* local_keys_name = "_ZN3c104impl26raw_local_dispatch_key_setE";

/// Whether a Python tensor starts with its `at::Tensor`. A tracer may be active, so the sample is
/// one that PyTorch makes without its dispatcher.
bool has_known_layout(const nb::module_& pytorch) {
  const nb::object sample = pytorch.attr("Generator")().attr("get_state")();
  const nb::object impl = nb::getattr(sample, "_cdata", nb::none());
  return !impl.is_none() && PyLong_AsVoidPtr(impl.ptr()) == TorchInternals::tensor_of(sample).impl;
}

}  // namespace

bool is_tested_release(std::string_view version) {
  // A nightly or a release candidate, such as 2.11.0.dev1 or 2.11.0a0, may differ from its release.
  const std::string_view number = version.substr(0, version.find('+'));
  return std::ranges::any_of(tested_releases, [number](std::string_view release) {
    return number.starts_with(release) &&
           number.find_first_not_of("0123456789", release.size()) == std::string_view::npos;
  });
}

const TorchInternals* TorchInternals::get() {
  // Not a guarded static: loading runs Python, which may hand the GIL to a second caller.
  static const TorchInternals* loaded = nullptr;
  static bool tried = false;
  if (tried) return loaded;
  const nb::module_ pytorch = nb::module_::import_("torch");
  const char* wanted = std::getenv("SOFTLIGHT_TORCH_INTERNALS");  // NOLINT(concurrency-mt-unsafe)
  const std::string version = nb::str(nb::handle(pytorch.attr("__version__"))).c_str();
  if ((wanted == nullptr || std::string_view(wanted) != "0") && is_tested_release(version) &&
      has_known_layout(pytorch)) {
    std::unique_ptr<TorchInternals> internals(new TorchInternals);
    if (internals->load(version) && !tried) loaded = internals.release();
  }
  tried = true;
  return loaded;
}

bool TorchInternals::load(std::string_view version) {
  if (version.starts_with(best_known_release)) {
    resolve(saving_hooks_, "_ZN2at23SavedTensorDefaultHooks13get_tls_stateEv");
  }
  // A build for the CPU alone lacks this one.
  resolve(empty_on_gpu_,
          "_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_NS1_10ScalarTypeE"
          "St8optionalINS1_6DeviceEE");
  return torch::find_symbol(local_keys_name) != nullptr &&
         resolve(is_neg, "_ZN2at6native6is_negERKNS_6TensorE") &&
         resolve(is_inference, "_ZN2at6native12is_inferenceERKNS_6TensorE") &&
         resolve(requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv") &&
         resolve(bump_version, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE") &&
         (resolve(wrap_, "_Z16THPVariable_WrapON2at10TensorBaseE") ||
          resolve(wrap_, "_Z16THPVariable_WrapRKN2at10TensorBaseE")) &&
         resolve(empty_on_cpu_,
                 "_ZN2at6detail17empty_strided_cpuEN3c108ArrayRefIlEES3_NS1_10ScalarTypeEb");
}

bool TorchInternals::may_save_through_hooks() {
  if (!knows_more()) return true;
  const Deque& hooks = get()->saving_hooks_();
  return hooks.first[0] != hooks.end[0];
}

LocalKeys TorchInternals::local_keys() const {
  // For a thread-local variable, dlsym gives the calling thread's copy.
  thread_local const LocalKeys* keys = nullptr;
  if (keys == nullptr) keys = static_cast<const LocalKeys*>(torch::find_symbol(local_keys_name));
  return *keys;
}

nb::object TorchInternals::to_python(OwnedTensor tensor) const {
  nb::object object = nb::steal(wrap_(*tensor));
  if (!object.is_valid()) throw nb::python_error();
  return object;
}

OwnedTensor TorchInternals::empty(const Dims& shape, const Dims& strides, DType dtype,
                                  Device device) const {
  const bool on_cpu = device == Device::cpu();
  if (!on_cpu && empty_on_gpu_ == nullptr) return StableAbi::empty(shape, strides, dtype, device);
  const auto rank = static_cast<std::size_t>(shape.size());
  const Integers sizes{shape.begin(), rank};
  const Integers steps{strides.begin(), rank};
  const auto code = static_cast<std::int8_t>(code_of(dtype));
  const Place gpu{static_cast<std::int8_t>(cuda_code()), static_cast<std::int8_t>(device.index)};
  return adopt([&] {
    return on_cpu ? empty_on_cpu_(sizes, steps, code, false)
                  : empty_on_gpu_(sizes, steps, code, gpu);
  });
}

}  // namespace softlight::python
