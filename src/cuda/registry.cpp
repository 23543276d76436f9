#include "cuda/registry.hpp"

#include <cstdint>

#include "cuda/kernel_source.hpp"

namespace softlight::cuda {

Registry::Entry& Registry::entry(const void* type, std::string_view key) {
  std::atomic<Entry*>& bucket = buckets_[std::hash<std::string_view>{}(key) % buckets_.size()];
  const auto find = [&] {
    Entry* entry = bucket.load(std::memory_order_acquire);
    while (entry != nullptr && (entry->type != type || entry->key != key)) entry = entry->next;
    return entry;
  };
  if (Entry* found = find()) return *found;
  const std::scoped_lock lock(adding_);
  if (Entry* found = find()) return *found;
  Entry& added = entries_.emplace_back();
  added.type = type;
  added.key = key;
  added.next = bucket.load(std::memory_order_relaxed);
  bucket.store(&added, std::memory_order_release);
  return added;
}

const Kernel& Registry::load(Entry& entry, const KernelSource& source) {
  const std::scoped_lock lock(entry.loading);
  if (!entry.kernel) entry.kernel = gpu_.load(source);
  entry.ready.store(entry.kernel.get(), std::memory_order_release);
  return *entry.kernel;
}

const Kernel& Registry::kernel(Plan plan) {
  plan.parts = 1;
  return kernel(plan, [&plan] { return kernel_source(plan); });
}

const Kernel& Registry::mask_kernel() {
  enum class MaskKey : std::uint8_t { only };
  return kernel(MaskKey::only, mask_kernel_source);
}

}  // namespace softlight::cuda
