// Only XLA's C header is used, and of that only what every release from jaxlib 0.10 on spells
// alike.
#include "jax/xla.hpp"

#include <algorithm>
#include <exception>

#include "jax/call.hpp"
#include "jax/runtime.hpp"
#include "preparing.hpp"

namespace softlight::python::jax {
namespace {

std::optional<DType> dtype_of(XLA_FFI_DataType type) {
  switch (type) {
    case XLA_FFI_DataType_F16:
      return DType::f16;
    case XLA_FFI_DataType_BF16:
      return DType::bf16;
    case XLA_FFI_DataType_F32:
      return DType::f32;
    case XLA_FFI_DataType_F64:
      return DType::f64;
    case XLA_FFI_DataType_PRED:
      return DType::boolean;
    case XLA_FFI_DataType_U8:
      return DType::u8;
    case XLA_FFI_DataType_S32:
      return DType::i32;
    case XLA_FFI_DataType_S64:
      return DType::i64;
    case XLA_FFI_DataType_U32:
      return std::nullopt;
    default:
      throw Error(ErrorKind::type, "got an array of XLA's type " + std::to_string(type));
  }
}

std::string_view text_of(const void* bytes) {
  const auto& span = *static_cast<const XLA_FFI_ByteSpan*>(bytes);
  return {span.ptr, span.len};
}

Attribute attribute_of(XLA_FFI_AttrType type, const void* value) {
  if (type == XLA_FFI_AttrType_SCALAR) {
    const auto& scalar = *static_cast<const XLA_FFI_Scalar*>(value);
    if (scalar.dtype == XLA_FFI_DataType_F64) return *static_cast<const double*>(scalar.value);
    if (scalar.dtype == XLA_FFI_DataType_S64) return *static_cast<std::int64_t*>(scalar.value);
  } else if (type == XLA_FFI_AttrType_ARRAY) {
    const auto& array = *static_cast<const XLA_FFI_Array*>(value);
    if (array.dtype == XLA_FFI_DataType_S64) {
      return std::span(static_cast<const std::int64_t*>(array.data), array.size);
    }
  }
  throw Error(ErrorKind::type, "got an attribute that is not of int64 or float64");
}

/// `names` has a word for each of the frame's inputs, and then for each of its outputs.
std::vector<Buffer> buffers_of(const XLA_FFI_CallFrame& frame, std::string_view names) {
  std::vector<Buffer> buffers;
  buffers.reserve(frame.args.size + frame.rets.size);
  for (const std::span side :
       {std::span(frame.args.args, frame.args.size), std::span(frame.rets.rets, frame.rets.size)}) {
    for (const void* each : side) {
      const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(each);
      const std::string_view name = names.substr(0, names.find(' '));
      names.remove_prefix(std::min(name.size() + 1, names.size()));
      buffers.push_back({name, buffer.data, dtype_of(buffer.dtype),
                         std::span<const std::int64_t>(buffer.dims, buffer.rank)});
    }
  }
  return buffers;
}

template <class Runtime>
void run(const XLA_FFI_CallFrame& frame) {
  std::string_view handler_name;
  std::string_view array_names;
  std::int64_t traced_rank = 0;
  std::vector<std::pair<std::string_view, Attribute>> attributes;
  attributes.reserve(frame.attrs.size);
  for (std::int64_t at = 0; at < frame.attrs.size; ++at) {
    const std::string_view name = text_of(frame.attrs.names[at]);
    const void* value = frame.attrs.attrs[at];
    if (frame.attrs.types[at] == XLA_FFI_AttrType_STRING) {
      (name == "handler" ? handler_name : array_names) = text_of(value);
    } else if (name == "last_rank") {
      traced_rank = std::get<std::int64_t>(attribute_of(frame.attrs.types[at], value));
    } else {
      attributes.emplace_back(name, attribute_of(frame.attrs.types[at], value));
    }
  }
  const auto found = handlers().find(handler_name);
  if (found == handlers().end()) {
    throw Error(ErrorKind::value, "there is no handler named " + std::string(handler_name));
  }
  std::vector<Buffer> buffers = buffers_of(frame, array_names);
  // vmap maps every output, so the axes that one has gained since it was traced are the batch's.
  const std::span last = buffers.back().shape;
  const Call call(std::move(buffers), std::move(attributes), last.first(last.size() - traced_rank));
  const auto work = [&](const Context& context) { found->second(call, context); };
  if (is_preparing() && !rehearse(work)) return;
  Runtime runtime(frame);
  work(runtime.context());
}

XLA_FFI_Error* failure(const XLA_FFI_CallFrame& frame, XLA_FFI_Error_Code code, const char* text) {
  XLA_FFI_Error_Create_Args arguments{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, text, code};
  return frame.api->XLA_FFI_Error_Create(&arguments);
}

XLA_FFI_Error_Code code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::memory:
      return XLA_FFI_Error_Code_RESOURCE_EXHAUSTED;
    case ErrorKind::unavailable:
      return XLA_FFI_Error_Code_FAILED_PRECONDITION;
    case ErrorKind::device:
      return XLA_FFI_Error_Code_INTERNAL;
    default:
      return XLA_FFI_Error_Code_INVALID_ARGUMENT;
  }
}

/// No trait is claimed. In a command buffer, a call would replay on workspace that it had freed.
void describe_handler(XLA_FFI_Metadata& metadata) {
  metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                          XLA_FFI_API_MINOR};
  metadata.traits = 0;
  metadata.state_type_id = XLA_FFI_UNKNOWN_TYPE_ID;
}

template <class Runtime>
XLA_FFI_Error* entry_point(XLA_FFI_CallFrame* frame) noexcept {
  auto* extension = frame->extension_start;
  if (extension != nullptr && extension->type == XLA_FFI_Extension_Metadata) {
    describe_handler(*reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata);
    return nullptr;
  }
  try {
    run<Runtime>(*frame);
    return nullptr;
  } catch (const Error& error) {
    return failure(*frame, code_of(error.kind()), error.what());
  } catch (const std::bad_alloc& error) {
    return failure(*frame, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, error.what());
  } catch (const std::exception& error) {
    return failure(*frame, XLA_FFI_Error_Code_INTERNAL, error.what());
  }
}

}  // namespace

void* cpu_entry_point() { return reinterpret_cast<void*>(entry_point<CpuRuntime>); }
void* cuda_entry_point() { return reinterpret_cast<void*>(entry_point<CudaRuntime>); }

}  // namespace softlight::python::jax
