#include <mutex>

#include "capi/status.hpp"
#include "pytorch/operators.hpp"
#include "softlight/torch.h"

sl_status sl_register_torch_operators() {
  return softlight::c_abi::guarded([] {
    namespace torch = softlight::torch;
    static std::mutex mutex;
    static bool done = false;
    const std::scoped_lock lock(mutex);
    if (done) return;
    const torch::StableAbi& abi = torch::StableAbi::get();
    if (torch::define_operators()) torch::register_kernels(abi);
    done = true;
  });
}
