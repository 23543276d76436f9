// One file of the disk cache.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace softlight::cuda::jit {

/// Entries hold their whole key, so two keys with one name only evict each other.
std::string entry_name(std::string_view key);

/// Whether `name` is that of an entry, whole or half written.
bool is_entry_name(std::string_view name);

/// The value, if the file is whole, holds that key and could be written only by this user or root.
/// Marks the file as just used.
std::optional<std::string> read_entry(const std::string& path, std::string_view key);

/// Returns 0 or an errno.
int write_entry(const std::string& path, std::string_view key, std::string_view value);

}  // namespace softlight::cuda::jit
