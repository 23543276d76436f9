// The functions of libtorch that spare a call its trips through Python, found by name at run time.
// Some are in the stable C ABI and some are not, so every user has a way to do without.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "softlight/options.hpp"

namespace softlight::python {

/// An `at::Tensor`: one counted pointer, and what the C ABI's handles point to. Its destructor
/// makes functions return it as they return the real one.
struct AtenTensor {
  ~AtenTensor() {}  // NOLINT(modernize-use-equals-default)
  void* impl;
};

struct DeleteTensor {
  void operator()(AtenTensor* tensor) const;
};
using OwnedTensor = std::unique_ptr<AtenTensor, DeleteTensor>;

/// The dispatch keys that a thread includes and excludes: its modes, transforms and autocast.
using LocalKeys = std::array<std::uint64_t, 2>;

/// For `dlsym`; null on failure. It imports PyTorch, and needs the GIL.
void* open_libtorch();

class Aten {
 public:
  /// Null if this PyTorch lacks something, or under SOFTLIGHT_TORCH_INTERNALS=0. The first call
  /// imports PyTorch, and needs the GIL.
  static const Aten* get();

  /// Sets `function`, to null if there is no such symbol.
  template <class Function>
  bool resolve(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
    return function != nullptr;
  }

  /// `object` must be a `torch.Tensor`.
  static const AtenTensor& tensor_of(nanobind::handle object) {
    return *reinterpret_cast<const AtenTensor*>(object.ptr() + 1);
  }
  [[nodiscard]] nanobind::object to_python(OwnedTensor tensor) const;

  /// Takes over the tensor that `make()` returns.
  template <class Make>
  [[nodiscard]] OwnedTensor adopt(const Make& make) const {
    OwnedTensor tensor = undefined();  // counts no reference, so it may be overwritten
    tensor->impl = make().impl;
    return tensor;
  }

  [[nodiscard]] LocalKeys local_keys() const;
  [[nodiscard]] bool is_strided(const AtenTensor& tensor) const;
  [[nodiscard]] bool is_meta(const AtenTensor& tensor) const;
  /// Whether CUDA's autocast would make the result f32, and the tensor is not.
  [[nodiscard]] bool is_16_bit_on_gpu(const AtenTensor& tensor) const;
  [[nodiscard]] bool is_neg(const AtenTensor& tensor) const { return is_neg_(tensor); }
  [[nodiscard]] bool is_inference(const AtenTensor& tensor) const { return is_inference_(tensor); }
  /// Whether autograd would record a call on this tensor.
  [[nodiscard]] bool records(const AtenTensor& tensor) const {
    return requires_grad_(tensor.impl) && grad_is_enabled_();
  }
  void bump_version(const AtenTensor& tensor) const { bump_version_(tensor); }

  /// These three are for a strided tensor on the CPU or a GPU. The view is absent unless it has
  /// floats in memory, and at most `max_rank` axes.
  [[nodiscard]] std::optional<ConstView> view_of(const AtenTensor& tensor) const;
  [[nodiscard]] Device device_of(const AtenTensor& tensor) const;
  [[nodiscard]] void* data_of(const AtenTensor& tensor) const;

  [[nodiscard]] bool serves(Device device) const {
    return device.kind == Device::Kind::cpu || (empty_on_gpu_ != nullptr && stream_ != nullptr);
  }
  /// For a float type or u8, on a device that it serves. It throws PyTorch's own exceptions.
  [[nodiscard]] OwnedTensor empty(const Dims& shape, const Dims& strides, DType dtype,
                                  Device device) const;
  [[nodiscard]] void* stream(int gpu) const;
  /// PyTorch's number for a float type or u8.
  [[nodiscard]] std::int32_t code_of(DType dtype) const { return codes_[static_cast<int>(dtype)]; }

 private:
  friend DeleteTensor;
  struct Integers {
    const std::int64_t* data;
    std::size_t size;
  };
  struct Place {
    std::int8_t type;
    std::int8_t index;
  };
  template <class Result>
  using Getter = std::int32_t (*)(const AtenTensor*, Result*);

  Aten() = default;
  bool load();
  bool load_codes();
  [[nodiscard]] void* symbol(const char* name) const;
  [[nodiscard]] OwnedTensor undefined() const;

  void* library_ = nullptr;
  std::array<std::int32_t, static_cast<int>(DType::u8) + 1> codes_{};
  std::int32_t strided_code_ = 0;
  std::int32_t cuda_code_ = 0;
  std::int32_t meta_code_ = 0;

  // The stable C ABI.
  bool (*grad_is_enabled_)() = nullptr;
  std::int32_t (*new_undefined_)(AtenTensor**) = nullptr;
  std::int32_t (*delete_)(AtenTensor*) = nullptr;
  std::int32_t (*stream_)(std::int32_t, void**) = nullptr;
  Getter<std::int64_t> rank_ = nullptr, offset_ = nullptr;
  Getter<std::int64_t*> shape_ = nullptr, strides_ = nullptr;
  Getter<std::int32_t> dtype_ = nullptr, layout_ = nullptr, device_type_ = nullptr,
                       device_index_ = nullptr;
  Getter<const void*> const_data_ = nullptr;
  Getter<void*> data_ = nullptr;

  // C++ functions. A mangled name holds the parameters' types, so a changed one is not found.
  bool (*is_neg_)(const AtenTensor&) = nullptr;
  bool (*is_inference_)(const AtenTensor&) = nullptr;
  bool (*requires_grad_)(const void* impl) = nullptr;
  void (*bump_version_)(const AtenTensor&) = nullptr;
  PyObject* (*wrap_)(AtenTensor&) = nullptr;
  AtenTensor (*empty_on_cpu_)(Integers, Integers, std::int8_t dtype, bool pinned) = nullptr;
  AtenTensor (*empty_on_gpu_)(Integers, Integers, std::int8_t dtype,
                              std::optional<Place>) = nullptr;
};

}  // namespace softlight::python
