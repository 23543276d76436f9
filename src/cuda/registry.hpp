// The kernels that one GPU has loaded.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>

#include "core/diagnostics.hpp"
#include "cuda/device/plan.hpp"
#include "cuda/gpu.hpp"

namespace softlight::cuda {

class Registry {
 public:
  explicit Registry(Gpu& gpu) : gpu_(gpu), device_(gpu.info()) {}

  [[nodiscard]] const DeviceInfo& device() const { return device_; }

  /// The kernel that `key` stands for; keys of different types never match. `make_source()` gives
  /// its KernelSource, and is called only on a miss.
  ///
  /// A hit takes no lock. A miss holds up only the threads that want that same kernel, and a load
  /// that fails is tried again by the next call; it is the compiler that remembers its failures.
  template <class Key, class MakeSource>
  const Kernel& kernel(const Key& key, const MakeSource& make_source) {
    static_assert(std::has_unique_object_representations_v<Key>, "padding would enter the hash");
    Entry& found = entry(&type_tag<Key>, {reinterpret_cast<const char*>(&key), sizeof key});
    if (const Kernel* ready = found.ready.load(std::memory_order_acquire)) return *ready;
    return load(found, make_source());
  }

  const Kernel& kernel(Plan plan);
  const Kernel& mask_kernel();

  /// Under SOFTLIGHT_PRINT_PLAN, prints the two texts that `describe()` gives: a step's work and
  /// its plan.
  template <class Describe>
  void report(const Describe& describe) const {
    if (!prints_plans() || gpu_.only_checks()) return;
    const auto [work, plan] = describe();
    print_plan("sm_" + std::to_string(device_.arch), work, plan);
  }

 private:
  /// Every member but the kernel is set before other threads can see the entry.
  struct Entry {
    const void* type = nullptr;
    std::string key;
    Entry* next = nullptr;
    std::atomic<const Kernel*> ready = nullptr;
    std::mutex loading;
    std::unique_ptr<Kernel> kernel;
  };

  /// Only its address counts. It is not const, so that no linker merges two of them.
  template <class Key>
  static inline char type_tag = 0;

  Entry& entry(const void* type, std::string_view key);
  const Kernel& load(Entry& entry, const KernelSource& source);

  Gpu& gpu_;
  const DeviceInfo& device_;
  std::array<std::atomic<Entry*>, 1024> buckets_{};
  std::mutex adding_;
  std::deque<Entry> entries_;
};

}  // namespace softlight::cuda
