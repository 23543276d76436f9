// The private functions of libtorch that spare a small call its trips through Python. A mangled
// name holds no return type and no layout, so they are used only on releases that have been tested,
// and every user has a way to do without.
#pragma once

#include <nanobind/nanobind.h>

#include "pytorch/stable_abi.hpp"

namespace softlight::python {

using torch::AtenTensor;
using torch::OwnedTensor;

/// The dispatch keys that a thread includes and excludes: its modes, transforms and autocast.
using LocalKeys = std::array<std::uint64_t, 2>;

/// Whether `version`, as `torch.__version__` has it, is of such a release.
bool is_tested_release(std::string_view version);

/// Sets `function`, to null if libtorch has no such symbol.
template <class Function>
bool resolve(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(torch::find_symbol(name));
  return function != nullptr;
}

class TorchInternals final : public torch::StableAbi {
 public:
  /// An `at::IntArrayRef`.
  struct Integers {
    const std::int64_t* data;
    std::size_t size;
  };

  /// Null on any other release, if something is missing, or under SOFTLIGHT_TORCH_INTERNALS=0. The
  /// first call imports PyTorch, and needs the GIL.
  static const TorchInternals* get();

  /// Whether this is the release whose generator, hooks and loss are known too, beside its tensors.
  static bool knows_more() { return get() != nullptr && get()->saving_hooks_ != nullptr; }
  /// False only if autograd surely saves no tensor through hooks in this thread.
  static bool may_save_through_hooks();

  /// `object` must be a `torch.Tensor`.
  static const AtenTensor& tensor_of(nanobind::handle object) {
    return *reinterpret_cast<const AtenTensor*>(object.ptr() + 1);
  }
  [[nodiscard]] nanobind::object to_python(OwnedTensor tensor) const;

  /// Takes over the tensor that `make()` returns.
  template <class Make>
  [[nodiscard]] OwnedTensor adopt(const Make& make) const {
    AtenTensor* handle = nullptr;
    new_undefined_(&handle);
    OwnedTensor tensor(handle);  // counts no reference, so it may be overwritten
    tensor->impl = make().impl;
    return tensor;
  }

  [[nodiscard]] LocalKeys local_keys() const;
  bool (*is_neg)(const AtenTensor&) = nullptr;
  bool (*is_inference)(const AtenTensor&) = nullptr;
  bool (*requires_grad)(const void* impl) = nullptr;
  void (*bump_version)(const AtenTensor&) = nullptr;

  /// Unlike the ABI's, it skips the dispatcher and throws PyTorch's own exceptions.
  [[nodiscard]] OwnedTensor empty(const Dims& shape, const Dims& strides, DType dtype,
                                  Device device) const override;

 private:
  struct Place {
    std::int8_t type;
    std::int8_t index;
  };
  /// A `std::deque` of libstdc++, whose two iterators each start with their place.
  struct Deque {
    std::array<void*, 2> map;
    std::array<void*, 4> first, end;
  };

  TorchInternals() = default;
  bool load(std::string_view version);

  torch::AbiFunction<AtenTensor**> new_undefined_{"aoti_torch_new_uninitialized_tensor"};
  const Deque& (*saving_hooks_)() = nullptr;
  PyObject* (*wrap_)(AtenTensor&) = nullptr;
  AtenTensor (*empty_on_cpu_)(Integers, Integers, std::int8_t dtype, bool pinned) = nullptr;
  AtenTensor (*empty_on_gpu_)(Integers, Integers, std::int8_t dtype,
                              std::optional<Place>) = nullptr;
};

}  // namespace softlight::python
