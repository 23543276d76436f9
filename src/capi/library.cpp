// The entry points of softlight.h that belong to no family.
#include "capi/arguments.hpp"
#include "capi/status.hpp"
#include "softlight/prepare.hpp"

namespace c_abi = softlight::c_abi;

sl_status sl_prepare(const char* gpu, sl_context* context) {
  return c_abi::guarded([&] {
    c_abi::require(gpu != nullptr, "gpu");
    c_abi::require(context != nullptr, "context");
    c_abi::to_context(context);
    if (context->size < offsetof(sl_context, threads)) {
      c_abi::refuse(softlight::ErrorKind::value, "context->size",
                    static_cast<std::int64_t>(context->size),
                    "it must be the struct's size: start from SL_CONTEXT_INIT");
    }
    const softlight::Context prepared = softlight::prepare(gpu);
    context->device = {SL_CUDA, prepared.device.index};
    context->workspace = {prepared.workspace.data, prepared.workspace.size, nullptr, nullptr};
  });
}

void* sl_placeholder() { return softlight::placeholder(); }

const char* sl_version() { return softlight::version(); }

sl_status sl_info(void (*visit)(void* user, const char* name, const char* value,
                                const char* remedy),
                  void* user) {
  return c_abi::guarded([&] {
    c_abi::require(visit != nullptr, "visit");
    for (const softlight::InfoItem& item : softlight::info()) {
      visit(user, item.name.c_str(), item.value.c_str(), item.remedy.c_str());
    }
  });
}
