#include "numpy_types.hpp"

#include <string_view>

namespace softlight::python {

namespace nb = nanobind;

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

}  // namespace softlight::python
