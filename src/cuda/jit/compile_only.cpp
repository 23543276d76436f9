#include "cuda/jit/compile_only.hpp"

#include <algorithm>
#include <map>
#include <mutex>

namespace softlight::cuda::jit {
namespace {

struct Preparation {
  Context context;
  bool computes;
};

std::mutex mutex;
std::map<int, Preparation> preparations;

}  // namespace

int begin_preparing(const Context& context, bool computes) {
  static int next_ticket = 0;
  const std::scoped_lock lock(mutex);
  preparations[next_ticket] = {context, computes};
  ++open_preparations;
  return next_ticket++;
}

void end_preparing(int ticket) {
  const std::scoped_lock lock(mutex);
  open_preparations -= static_cast<int>(preparations.erase(ticket));
}

bool compile_only(const std::function<void(const Context&)>& work) {
  std::unique_lock lock(mutex);
  const std::map<int, Preparation> open = preparations;
  lock.unlock();
  for (const auto& [ticket, preparation] : open) work(preparation.context);
  return std::ranges::all_of(open, [](const auto& each) { return each.second.computes; });
}

}  // namespace softlight::cuda::jit
