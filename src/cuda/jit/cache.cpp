#include "cuda/jit/cache.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <memory>
#include <system_error>
#include <vector>

#include "core/environment.hpp"
#include "cuda/jit/cache_entry.hpp"
#include "softlight/error.hpp"

namespace softlight::cuda::jit {
namespace {

constexpr std::uint32_t default_megabytes = 256;

std::string folder_setting() {
  if (const std::string own = environment("SOFTLIGHT_CACHE_DIR"); !own.empty()) {
    return own + "/kernels";
  }
  if (const std::string xdg = environment("XDG_CACHE_HOME"); xdg.starts_with('/')) {
    return xdg + "/softlight/kernels";
  }
  const std::string home = environment("HOME");
  return home.starts_with('/') ? home + "/.cache/softlight/kernels" : "";
}

std::uint64_t limit_setting() {
  const std::string text = environment("SOFTLIGHT_CACHE_MB");
  std::uint32_t megabytes = default_megabytes;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, megabytes);
  if (!text.empty() && (error != std::errc{} || stop != end)) {
    throw Error(ErrorKind::value,
                "SOFTLIGHT_CACHE_MB is \"" + text + "\"; it must be a whole number, 0 or more");
  }
  return std::uint64_t{megabytes} << 20;
}

std::string cannot_write(const std::string& folder, int error) {
  return "cannot write to " + folder + ": " + std::generic_category().message(error);
}

struct Listed {
  std::pair<std::int64_t, std::int64_t> last_used;
  std::uint64_t bytes;
  std::string name;
};

std::vector<Listed> list_entries(const std::string& folder) {
  std::vector<Listed> entries;
  const auto close_folder = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_folder)> listing(opendir(folder.c_str()), close_folder);
  if (listing == nullptr) return entries;
  while (const dirent* item = readdir(listing.get())) {
    struct stat status = {};
    if (is_entry_name(item->d_name) &&
        fstatat(dirfd(listing.get()), item->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
      entries.push_back({.last_used = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                         .bytes = static_cast<std::uint64_t>(status.st_size),
                         .name = item->d_name});
    }
  }
  return entries;
}

}  // namespace

DiskCache DiskCache::from_environment() { return {folder_setting(), limit_setting()}; }

std::string DiskCache::path_of(std::string_view key) const {
  return folder_ + "/" + entry_name(key);
}

std::optional<std::string> DiskCache::read(std::string_view key) const {
  if (folder_.empty() || limit_ == 0) return std::nullopt;
  return read_entry(path_of(key), key);
}

void DiskCache::write(std::string_view key, std::string_view value) const {
  if (limit_ == 0) return;
  std::string problem = prepare_folder();
  if (problem.empty()) {
    const int error = write_entry(path_of(key), key, value);
    trim();
    // ENOENT: another process trimmed the cache while this entry was being written.
    if (error == 0 || error == ENOENT) return;
    problem = cannot_write(folder_, error);
  }
  static std::atomic_flag warned;
  if (!warned.test_and_set()) {
    static_cast<void>(std::fprintf(stderr,
                                   "softlight: new kernels are kept in memory only (%s). %s.\n",
                                   problem.c_str(), remedy));
  }
}

std::string DiskCache::prepare_folder() const {
  if (folder_.empty()) return "there is no home folder";
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder_.find('/', end + 1);
    const std::string part = folder_.substr(0, end);
    if (access(part.c_str(), F_OK) != 0 && mkdir(part.c_str(), 0700) != 0 && errno != EEXIST) {
      return cannot_write(folder_, errno);
    }
  }
  const bool writable = faccessat(AT_FDCWD, (folder_ + "/.").c_str(), W_OK, AT_EACCESS) == 0;
  return writable ? "" : cannot_write(folder_, errno);
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage;
  for (const Listed& entry : list_entries(folder_)) {
    usage.files += 1;
    usage.bytes += entry.bytes;
  }
  return usage;
}

void DiskCache::trim() const {
  std::vector<Listed> entries = list_entries(folder_);
  std::sort(entries.begin(), entries.end(),
            [](const Listed& a, const Listed& b) { return a.last_used > b.last_used; });
  std::uint64_t kept = 0;
  for (const Listed& entry : entries) {
    if (limit_ > 0 && kept + entry.bytes <= limit_) {
      kept += entry.bytes;
    } else {
      unlink((folder_ + "/" + entry.name).c_str());
    }
  }
}

}  // namespace softlight::cuda::jit
