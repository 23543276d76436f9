// NumPy arrays, through the buffer protocol.
#include <memory>
#include <string_view>

#include "framework.hpp"

namespace softlight::python {
namespace {

/// NumPy puts a prefix on the format of a misaligned or byte-swapped array, so those give nothing.
std::optional<DType> dtype_of(std::string_view format) {
  if (format == "f") return DType::f32;
  if (format == "d") return DType::f64;
  if (format == "e") return DType::f16;
  if (format == "?") return DType::boolean;
  if (format == "B") return DType::u8;
  if (format == "i") return DType::i32;
  if (format == "q" || (format == "l" && sizeof(long) == 8)) return DType::i64;
  return std::nullopt;
}

/// The buffer protocol has no format for bfloat16, so the buffer is requested without a format.
bool get_bf16_buffer(nb::handle array, Py_buffer& buffer) {
  PyErr_Clear();
  const nb::object dtype = nb::getattr(array, "dtype", nb::none());
  if (!nb::hasattr(dtype, "isnative") || from_numpy_dtype(dtype) != DType::bf16 ||
      !array.attr("flags").attr("aligned").is(Py_True)) {
    return false;
  }
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDED_RO) != 0) throw nb::python_error();
  return true;
}

class NumPy final : public Framework {
 public:
  using Framework::Framework;

  [[nodiscard]] bool is_writable(nb::handle array) const override {
    return array.attr("flags").attr("writeable").is(Py_True);
  }

 private:
  void run_job(const Array& source, const Job& job) const override { run_on_cpu(source, job, {}); }

  std::optional<Array> describe(nb::handle array, const char* name) const override {
    Py_buffer buffer;
    const bool has_format = PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_RECORDS_RO) == 0;
    if (!has_format && !get_bf16_buffer(array, buffer)) return std::nullopt;
    // The array itself keeps its memory, so the buffer need not outlive this function.
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
    const std::optional<DType> dtype = has_format ? dtype_of(buffer.format) : DType::bf16;
    if (!dtype) return std::nullopt;
    check_rank(buffer.ndim, name);

    View view(buffer.buf, *dtype, {});
    for (int axis = 0; axis < buffer.ndim; ++axis) {
      view.shape.push_back(buffer.shape[axis]);
      view.strides.push_back(buffer.strides[axis] / buffer.itemsize);
    }
    return Array{nb::borrow(array), view, Device::cpu()};
  }
};

}  // namespace

std::optional<DType> from_numpy_dtype(nb::handle dtype) {
  if (!dtype.attr("isnative").is(Py_True)) return std::nullopt;
  // `dtype.name` is computed in Python, at ten times the cost.
  const nb::str spelled(dtype.attr("type").attr("__name__"));
  const std::string_view name = spelled.c_str();
  if (name == "float32") return DType::f32;
  if (name == "float16") return DType::f16;
  if (name == "float64") return DType::f64;
  if (name == "bfloat16") return DType::bf16;
  if (name == "bool" || name == "bool_") return DType::boolean;
  if (name == "uint8") return DType::u8;
  if (name == "int32") return DType::i32;
  if (name == "int64" || name == "longlong") return DType::i64;
  return std::nullopt;
}

std::unique_ptr<Framework> make_numpy(const Hooks& hooks) { return std::make_unique<NumPy>(hooks); }

}  // namespace softlight::python
