#include "preparing.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "bindings.hpp"
#include "cuda/jit/cache.hpp"
#include "softlight/prepare.hpp"

namespace softlight::python {
namespace {

namespace nb = nanobind;
using cuda::jit::DiskCache;

struct Preparation {
  Context context;
  bool computes;
};

std::mutex mutex;
std::map<int, Preparation> preparations;

int begin_preparing(const std::string& gpu, bool computes) {
  static int next_ticket = 0;
  const Context context = prepare(gpu);
  const std::scoped_lock lock(mutex);
  preparations[next_ticket] = {context, computes};
  ++open_preparations;
  return next_ticket++;
}

void end_preparing(int ticket) {
  const std::scoped_lock lock(mutex);
  open_preparations -= static_cast<int>(preparations.erase(ticket));
}

nb::tuple cache_usage() {
  const DiskCache cache = DiskCache::from_environment();
  const DiskCache::Usage usage = cache.usage();
  const nb::bytes folder(cache.folder().data(), cache.folder().size());
  return nb::make_tuple(folder, usage.files, usage.bytes, cache.limit());
}

}  // namespace

bool rehearse(const std::function<void(const Context&)>& work) {
  std::unique_lock lock(mutex);
  const std::map<int, Preparation> open = preparations;
  lock.unlock();
  for (const auto& [ticket, preparation] : open) work(preparation.context);
  return std::ranges::all_of(open, [](const auto& each) { return each.second.computes; });
}

void bind_preparing(nb::module_ module) {
  module.def("begin_preparing", begin_preparing, nb::call_guard<nb::gil_scoped_release>());
  module.def("end_preparing", end_preparing);
  module.def("cache_usage", cache_usage);
  module.def("clear_cache", [] { DiskCache::from_environment().clear(); });
}

}  // namespace softlight::python
