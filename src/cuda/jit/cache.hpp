// Compiled kernels on disk. An entry is one checksummed file, written under a unique name and then
// renamed, so that any number of processes share the folder with no locks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace softlight::cuda::jit {

class DiskCache {
 public:
  struct Usage {
    std::uint64_t files = 0;
    std::uint64_t bytes = 0;
  };

  /// An empty `folder` means that there is no cache folder. A `limit` of 0 turns the cache off.
  DiskCache(std::string folder, std::uint64_t limit) : folder_(std::move(folder)), limit_(limit) {}

  /// From SOFTLIGHT_CACHE_DIR (else XDG_CACHE_HOME, else HOME) and SOFTLIGHT_CACHE_MB.
  static DiskCache from_environment();

  /// Any failure is a miss.
  [[nodiscard]] std::optional<std::string> read(std::string_view key) const;
  /// Evicts the least recently used entries to stay in the limit. A failure warns, once a process.
  void write(std::string_view key, std::string_view value) const;

  /// Removes every entry, and no other file.
  void clear() const { DiskCache(folder_, 0).trim(); }

  /// Creates the folder. Returns why it cannot be written to; empty if it can.
  [[nodiscard]] std::string prepare_folder() const;
  [[nodiscard]] Usage usage() const;
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::uint64_t limit() const { return limit_; }

  static constexpr const char* remedy = "Set SOFTLIGHT_CACHE_DIR to a folder that you can write to";

 private:
  [[nodiscard]] std::string path_of(std::string_view key) const;
  void trim() const;

  std::string folder_;
  std::uint64_t limit_;
};

}  // namespace softlight::cuda::jit
