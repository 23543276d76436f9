// PyTorch tensors, through DLPack's C exchange table. PyTorch is not linked.
#include <dlpack.h>

#include <exception>
#include <memory>

#include "core/dtype.hpp"
#include "framework.hpp"
#include "torch/internals.hpp"

namespace softlight::python {
namespace {

const DLPackExchangeAPI& exchange_table(nb::handle tensor_type) {
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  const auto* header = static_cast<const DLPackExchangeAPIHeader*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) {
    header = header->prev_api;
  }
  if (header != nullptr) return *reinterpret_cast<const DLPackExchangeAPI*>(header);
  PyErr_Clear();
  throw Error(ErrorKind::unavailable,
              "this PyTorch has no DLPack 1 exchange table; install PyTorch 2.10 or later");
}

std::optional<DType> dtype_of(DLDataType type) {
  if (type.code == kDLBfloat && type.bits == 16) return DType::bf16;
  if (type.code == kDLBool && type.bits == 8) return DType::boolean;
  if (type.code == kDLUInt && type.bits == 8) return DType::u8;
  if (type.code == kDLInt && type.bits >= 32) return type.bits == 32 ? DType::i32 : DType::i64;
  if (type.code != kDLFloat) return std::nullopt;
  if (type.bits == 16) return DType::f16;
  return type.bits == 32 ? DType::f32 : DType::f64;
}

std::optional<Device> device_of(DLDevice device) {
  if (device.device_type == kDLCUDA) return Device::cuda(device.device_id);
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::cpu();
  return std::nullopt;
}

class Torch final : public Framework {
 public:
  Torch(const Hooks& hooks, const nb::module_& pytorch)
      : Framework(hooks),
        exchange_(exchange_table(hooks.array_type)),
        internals_(TorchInternals::get()),
        parameter_type_(pytorch.attr("nn").attr("Parameter")),
        empty_like_(pytorch.attr("empty_like")),
        strided_(pytorch.attr("strided")),
        is_neg_(hooks.array_type.attr("is_neg")),
        storage_offset_(hooks.array_type.attr("storage_offset")) {}

  bool is_own(nb::handle value) const override {
    return value.type().is(hooks().array_type) || value.type().is(parameter_type_);
  }

  Array empty_like(const Array& like, DType dtype) const override {
    if (like.view.strides == row_major_strides(like.view.shape)) {
      if (auto array = direct(like, like.view.shape, like.view.strides, dtype)) {
        return std::move(*array);
      }
    }
    const nb::object tensor = empty_like_(like.owner, nb::arg("dtype") = dtype_object(dtype));
    // A new tensor has no negative bit and no offset, so the exchange table tells all.
    std::optional<Array> array = exported(tensor, "the result");
    return array ? std::move(*array) : checked(tensor, "the result");
  }

  Array allocate(const Array& like, const Dims& shape, const Dims& like_strides,
                 DType dtype) const override {
    if (auto array = direct(like, shape, dense_strides(shape, like_strides), dtype)) {
      return std::move(*array);
    }
    return Framework::allocate(like, shape, like_strides, dtype);
  }

 private:
  /// Allocates without PyTorch's argument parser and dispatcher. Returns nothing if it cannot.
  [[nodiscard]] std::optional<Array> direct(const Array& like, const Dims& shape,
                                            const Dims& strides, DType dtype) const {
    if (internals_ == nullptr || !is_own(like.owner)) return std::nullopt;
    OwnedTensor tensor;
    try {
      tensor = internals_->empty(shape, strides, dtype, like.device);
    } catch (const std::exception&) {
      return std::nullopt;  // the usual way fails too, and raises the right Python exception
    }
    void* const data = internals_->data_of(*tensor);
    return Array{
        internals_->to_python(std::move(tensor)), {data, dtype, shape, strides}, like.device};
  }

  void run_job(const Array& source, const Job& job) const override {
    if (source.device.kind == Device::Kind::cpu) {
      run_on_cpu(source, job, abi_.cpu_context());
      return;
    }
    void* stream = nullptr;
    if (exchange_.current_work_stream(kDLCUDA, source.device.index, &stream) != 0) {
      throw nb::python_error();
    }
    run_on_gpu(source, job, stream, [&](std::size_t size) {
      if (const auto array = direct(source, {static_cast<std::int64_t>(size)}, {1}, DType::u8)) {
        return OwnedBytes(array->owner, array->view.data);
      }
      const nb::object byte = nb::module_::import_("torch").attr("uint8");
      const nb::object bytes = source.owner.attr("new_empty")(size, nb::arg("dtype") = byte);
      return OwnedBytes(bytes, PyLong_AsVoidPtr(bytes.attr("data_ptr")().ptr()));
    });
  }

  std::optional<Array> describe(nb::handle tensor, const char* name) const override {
    // The exchange table would refuse other layouts too, but its exception takes a millisecond.
    if (!is_strided(tensor)) return std::nullopt;
    std::optional<Array> array = exported(tensor, name);
    if (array && (is_neg(tensor) || lacks_memory(*array))) array.reset();
    return array;
  }

  /// Whether the tensor has the strided layout and is not on the meta device.
  [[nodiscard]] bool is_strided(nb::handle tensor) const {
    if (internals_ != nullptr && is_own(tensor)) {
      return internals_->is_strided(TorchInternals::tensor_of(tensor));
    }
    return nb::getattr(tensor, "layout", nb::none()).is(strided_) &&
           !tensor.attr("is_meta").is(Py_True);
  }

  [[nodiscard]] bool is_neg(nb::handle tensor) const {
    return internals_ != nullptr ? internals_->is_neg(TorchInternals::tensor_of(tensor))
                                 : is_neg_(tensor).is(Py_True);
  }

  std::optional<Array> exported(nb::handle tensor, const char* name) const {
    DLTensor found;
    if (exchange_.dltensor_from_py_object_no_sync(tensor.ptr(), &found) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    const std::optional<DType> dtype = dtype_of(found.dtype);
    const std::optional<Device> device = device_of(found.device);
    if (!dtype || !device) return std::nullopt;
    check_rank(found.ndim, name);
    const auto rank = static_cast<std::size_t>(found.ndim);
    return Array{nb::borrow(tensor),
                 View(static_cast<char*>(found.data) + found.byte_offset, *dtype,
                      std::span<const std::int64_t>(found.shape, rank),
                      std::span<const std::int64_t>(found.strides, rank)),
                 *device};
  }

  /// A zero tensor, or one whose storage was freed, reports its offset from a null pointer.
  [[nodiscard]] bool lacks_memory(const Array& array) const {
    // No offset reaches 16 TiB and most addresses do, so most calls need not ask Python.
    constexpr std::uintptr_t beyond_any_offset = std::uintptr_t{1} << 44;
    const auto address = reinterpret_cast<std::uintptr_t>(array.view.data);
    if (address >= beyond_any_offset) return false;
    for (const std::int64_t size : array.view.shape) {
      if (size == 0) return false;
    }
    const auto offset = nb::cast<std::uintptr_t>(storage_offset_(array.owner));
    return address == offset * size_of(array.view.dtype);
  }

  const DLPackExchangeAPI& exchange_;
  const torch::StableAbi& abi_ = torch::StableAbi::get();
  const TorchInternals* internals_;
  nb::object parameter_type_;
  nb::object empty_like_;
  nb::object strided_;
  nb::object is_neg_;
  nb::object storage_offset_;
};

}  // namespace

std::unique_ptr<Framework> make_torch(const Hooks& hooks) {
  return std::make_unique<Torch>(hooks, nb::module_::import_("torch"));
}

}  // namespace softlight::python
