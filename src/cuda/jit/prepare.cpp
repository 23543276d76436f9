#include "softlight/prepare.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>

#include "cuda/jit/stand_in.hpp"
#include "cuda/jit/system_gpu.hpp"

namespace softlight {
namespace {

constexpr std::int64_t max_grid = INT32_MAX;

/// The limits are the architecture's; the multiprocessors are those of the GPU named.
constexpr std::array<cuda::DeviceInfo, 8> known_gpus{{
    {75, 40, 1024, 64 << 10, 1, max_grid},      // T4
    {80, 108, 2048, 163 << 10, 1, max_grid},    // A100
    {86, 72, 1536, 99 << 10, 1, max_grid},      // A10
    {89, 142, 1536, 99 << 10, 1, max_grid},     // L40S
    {90, 132, 2048, 227 << 10, 16, max_grid},   // H100 SXM, H200
    {100, 148, 2048, 227 << 10, 16, max_grid},  // B200
    {103, 148, 2048, 227 << 10, 16, max_grid},  // B300
    {120, 170, 1536, 99 << 10, 8, max_grid},    // RTX 5090
}};

/// Takes `prefix` and the number after it off the front of `text`, if they are there.
std::optional<int> take_number(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return std::nullopt;
  int number = 0;
  const auto [stop, error] =
      std::from_chars(text.data() + prefix.size(), text.data() + text.size(), number);
  if (error != std::errc{}) return std::nullopt;
  text.remove_prefix(stop - text.data());
  return number;
}

[[noreturn]] void refuse_name(std::string_view gpu) {
  std::string names;
  for (const cuda::DeviceInfo& known : known_gpus)
    names += "sm_" + std::to_string(known.arch) + ", ";
  throw Error(ErrorKind::value, "gpu is \"" + std::string(gpu) + "\"; allowed are " + names +
                                    "one of those with its multiprocessors (sm_90:114), and a "
                                    "GPU of this machine (cuda:0)");
}

}  // namespace

Context prepare(std::string_view gpu) {
  namespace jit = cuda::jit;
  std::string_view rest = gpu;
  if (const std::optional<int> index = take_number(rest, "cuda:")) {
    if (!rest.empty()) refuse_name(gpu);
    const cuda::DeviceInfo& device = cuda::system_gpu(*index).info();
    return jit::compiling_context(device, jit::target_of(jit::driver().device(*index)));
  }
  const auto* known =
      std::ranges::find(known_gpus, take_number(rest, "sm_").value_or(0), &cuda::DeviceInfo::arch);
  if (known == known_gpus.end()) refuse_name(gpu);
  cuda::DeviceInfo device = *known;
  device.multiprocessors = take_number(rest, ":").value_or(device.multiprocessors);
  if (!rest.empty() || device.multiprocessors < 1 || device.multiprocessors > 4096)
    refuse_name(gpu);
  return jit::compiling_context(device, {.arch = device.arch});
}

void* placeholder() noexcept {
  // Above any process's addresses, with room on both sides for negative strides.
  constexpr std::uintptr_t first = std::uintptr_t{1} << 60;
  constexpr std::uintptr_t spacing = std::uintptr_t{1} << 48;
  constexpr unsigned count = 1U << 14;
  static std::atomic<unsigned> next;
  return reinterpret_cast<void*>(first + next++ % count * spacing);
}

}  // namespace softlight
