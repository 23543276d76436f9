// softlight._core.jax: the functions that XLA calls, which unpack a call of any family and run it.
// They use only the parts of XLA's C header that are the same in every jaxlib from 0.10 on.
#include <algorithm>
#include <exception>

#include "bindings.hpp"
#include "core/packed.hpp"
#include "cuda/jit/compile_only.hpp"
#include "families/families.hpp"
#include "jax/batch.hpp"
#include "jax/runtime.hpp"

namespace softlight::python::jax {
namespace {

DType dtype_of(XLA_FFI_DataType type) {
  // In the order of DType.
  constexpr std::array types{XLA_FFI_DataType_F16, XLA_FFI_DataType_BF16, XLA_FFI_DataType_F32,
                             XLA_FFI_DataType_F64, XLA_FFI_DataType_PRED, XLA_FFI_DataType_U8,
                             XLA_FFI_DataType_S32, XLA_FFI_DataType_S64};
  // An i64 arrives as a pair of u32, since JAX allows 64-bit types only on request.
  if (type == XLA_FFI_DataType_U32) return DType::i64;
  const auto* found = std::ranges::find(types, type);
  if (found != types.end()) return static_cast<DType>(found - types.begin());
  throw Error(ErrorKind::type, "got an array of XLA's type " + std::to_string(type));
}

std::string_view text_of(const void* bytes) {
  const auto& span = *static_cast<const XLA_FFI_ByteSpan*>(bytes);
  return {span.ptr, span.len};
}

/// The attributes that _frontends/jax/ffi.py passes. Empty ones are absent.
class Attributes {
 public:
  explicit Attributes(const XLA_FFI_Attrs& all) : all_(all) {}

  [[nodiscard]] std::string_view text(std::string_view name) const {
    const void* found = find(name, XLA_FFI_AttrType_STRING);
    return found == nullptr ? "" : text_of(found);
  }

  template <class Value>
  [[nodiscard]] std::span<const Value> list(std::string_view name) const {
    const auto* found = static_cast<const XLA_FFI_Array*>(find(name, XLA_FFI_AttrType_ARRAY));
    if (found == nullptr) return {};
    return {static_cast<const Value*>(found->data), found->size};
  }

 private:
  [[nodiscard]] const void* find(std::string_view name, XLA_FFI_AttrType type) const {
    for (std::int64_t at = 0; at < all_.size; ++at) {
      if (all_.types[at] == type && text_of(all_.names[at]) == name) return all_.attrs[at];
    }
    return nullptr;
  }

  const XLA_FFI_Attrs& all_;
};

Buffer buffer_of(const void* given, const Family& family, int slot) {
  const auto& from = *static_cast<const XLA_FFI_Buffer*>(given);
  Buffer buffer{slot, from.data, dtype_of(from.dtype), {from.dims, from.dims + from.rank}};
  if (from.dtype == XLA_FFI_DataType_U32) buffer.shape.back() /= 2;
  // An array that is given only for its shape has an extra last axis of size 0, to save memory.
  if (family.field(slot).holds == Holds::anything) buffer.shape.pop_back();
  return buffer;
}

void run(const XLA_FFI_CallFrame& frame, Runtime* runtime) {
  const Attributes given(frame.attrs);
  const Family& family = family_named(given.text("family"));
  FamilyCall call(family, given.text("direction") == "backward");
  std::vector<Buffer> buffers;
  unpack({given.text("text"), given.list<double>("numbers"), given.list<std::int64_t>("integers")},
         call, [&](int slot) {
           buffers.push_back(buffer_of(frame.args.args[buffers.size()], family, slot));
         });
  std::string_view names = given.text("results");
  for (const void* result : std::span(frame.rets.rets, frame.rets.size)) {
    const std::string_view name = names.substr(0, names.find(' '));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    buffers.push_back(buffer_of(result, family, family.find_array(name)));
  }
  // vmap maps every result, so the axes that one has gained since it was traced are the batch's.
  const std::span<const std::int64_t> last = buffers.back().shape;
  const auto batch = last.first(last.size() - given.list<std::int64_t>("last_shape").size());
  const auto work = [&](const Context& context) { run_batch(call, buffers, batch, context); };
  if (cuda::jit::is_preparing() && !cuda::jit::compile_only(work)) return;
  runtime(frame, std::cref(work));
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

/// Claims no traits: replayed from a command buffer, a call would use workspace that it had freed.
void describe_handler(XLA_FFI_Metadata& metadata) {
  metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                          XLA_FFI_API_MINOR};
  metadata.traits = 0;
  metadata.state_type_id = XLA_FFI_UNKNOWN_TYPE_ID;
}

template <Runtime* runtime>
XLA_FFI_Error* entry_point(XLA_FFI_CallFrame* frame) noexcept {
  auto* extension = frame->extension_start;
  if (extension != nullptr && extension->type == XLA_FFI_Extension_Metadata) {
    describe_handler(*reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata);
    return nullptr;
  }
  try {
    run(*frame, runtime);
    return nullptr;
  } catch (const Error& error) {
    return failure(*frame, code_of(error.kind()), error.what());
  } catch (const std::bad_alloc& error) {
    return failure(*frame, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, error.what());
  } catch (const std::exception& error) {
    return failure(*frame, XLA_FFI_Error_Code_INTERNAL, error.what());
  }
}

nanobind::capsule to_capsule(XLA_FFI_Handler* handler) {
  return {reinterpret_cast<void*>(handler)};
}

}  // namespace
}  // namespace softlight::python::jax

void softlight::python::bind_jax(nanobind::module_ module) {
  module.def("cpu_handler", [] { return jax::to_capsule(jax::entry_point<jax::run_on_cpu>); });
  module.def("gpu_handler", [] { return jax::to_capsule(jax::entry_point<jax::run_on_gpu>); });
}
