// Converts the C ABI's arguments to the C++ API's. It checks only what C++ types would rule out,
// and leaves the rest to the core.
#pragma once

#include <span>
#include <string>

#include "softlight/shard.h"
#include "softlight/shard.hpp"
#include "softlight/softlight.h"
#include "softlight/softlight.hpp"

namespace softlight::c_abi {

Operation to_operation(sl_operation operation);
Reduction to_reduction(std::int32_t reduction);
Arrays to_arrays(const sl_arrays* given);
Options to_options(const sl_options* given);
Context to_context(const sl_context* given);
Shard to_shard(const sl_shard* given);
Seed to_seed(const sl_seed& seed);
View to_view(const sl_view& view, const char* name);
std::optional<View> optional_view(const sl_view* view, const char* name);
/// `owner` is what the messages put before "rank" and "shape".
Dims to_shape(std::int32_t rank, const std::int64_t* shape, const char* owner = nullptr);

/// Throws an error that `name` is NULL, unless `given`.
void require(bool given, const char* name);
/// Throws "`name` is `value`; `allowed`".
[[noreturn]] void refuse(ErrorKind kind, const std::string& name, std::int64_t value,
                         const std::string& allowed);

/// The C constants have the values of the C++ ones, but a C caller can pass any int32_t.
template <class Enum>
bool is_up_to(std::int32_t value, Enum last) {
  return value >= 0 && value <= static_cast<std::int32_t>(last);
}

void overlay(const void* given, std::span<std::byte> known, const char* name,
             const char* initialiser);

/// Copies the caller's struct over the defaults in `known`. The struct starts with its size, and
/// may be from an older or a newer release.
template <class Struct>
Struct read_sized(const Struct* given, Struct known, const char* name, const char* initialiser) {
  if (given != nullptr) {
    overlay(given, std::as_writable_bytes(std::span(&known, 1)), name, initialiser);
  }
  return known;
}

}  // namespace softlight::c_abi
