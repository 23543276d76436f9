#include "cuda/jit/cache_entry.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace softlight::cuda::jit {
namespace {

constexpr std::string_view hex_digits = "0123456789abcdef";
constexpr std::size_t hash_size = 16;
constexpr std::string_view extension = ".kernel";
constexpr off_t largest_entry = off_t{1} << 28;

/// FNV-1a, in hex.
std::string hash(std::string_view bytes) {
  std::uint64_t state = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) state = (state ^ byte) * 0x100000001b3;
  std::string text;
  for (; text.size() < hash_size; state <<= 4) text += hex_digits[state >> 60];
  return text;
}

/// A file holds the hash of the rest, then this preamble, then the value.
std::string preamble(std::string_view key) {
  return (" softlight 1 " + std::to_string(key.size()) + "\n").append(key);
}

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// Calls `::read` or `::write` until all the bytes have moved.
  template <class Transfer>
  bool move_all(Transfer transfer, std::string& bytes) const {
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t count = transfer(descriptor_, &bytes[done], bytes.size() - done);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      done += count;
    }
    return true;
  }

 private:
  int descriptor_;
};

/// This process will run an entry as code, so no other user may be able to write it.
bool is_trusted(const struct stat& status) {
  return S_ISREG(status.st_mode) && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

std::string entry_name(std::string_view key) { return hash(key).append(extension); }

bool is_entry_name(std::string_view name) {
  return name.find_first_not_of(hex_digits) == hash_size &&
         name.substr(hash_size).starts_with(extension);
}

std::optional<std::string> read_entry(const std::string& path, std::string_view key) {
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.descriptor() < 0 || fstat(file.descriptor(), &status) != 0 || !is_trusted(status) ||
      status.st_size < off_t{hash_size} || status.st_size > largest_entry) {
    return std::nullopt;
  }
  std::string bytes(status.st_size, '\0');
  if (!file.move_all(::read, bytes)) return std::nullopt;
  const std::string_view body = std::string_view(bytes).substr(hash_size);
  const std::string expected = preamble(key);
  if (!body.starts_with(expected) || !bytes.starts_with(hash(body))) return std::nullopt;
  futimens(file.descriptor(), nullptr);
  return std::string(body.substr(expected.size()));
}

int write_entry(const std::string& path, std::string_view key, std::string_view value) {
  const std::string body = preamble(key).append(value);
  std::string bytes = hash(body) + body;
  std::string draft = path + ".XXXXXX";
  const File file(mkostemp(draft.data(), O_CLOEXEC));
  if (file.descriptor() < 0) return errno;
  // The folder's mode keeps others out. To share a cache in an image, open up just the folder.
  fchmod(file.descriptor(), 0644);
  // No fsync: what a power cut leaves half written fails its checksum.
  if (file.move_all(::write, bytes) && std::rename(draft.c_str(), path.c_str()) == 0) return 0;
  const int error = errno;
  unlink(draft.c_str());
  return error;
}

}  // namespace softlight::cuda::jit
