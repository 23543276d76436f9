#include "core/workspace.hpp"

#include <cstdint>
#include <string>

#include "core/dtype.hpp"

namespace softlight {

void* acquire_workspace(const Workspace& workspace, std::size_t size) {
  constexpr std::size_t alignment = Scratch::alignment;
  if (size == 0) return nullptr;
  void* data = workspace.data;
  if (data == nullptr || workspace.size < size) {
    if (workspace.allocate == nullptr) {
      throw Error(ErrorKind::value,
                  "workspace has " + std::to_string(data == nullptr ? 0 : workspace.size) +
                      " bytes; this call needs " + std::to_string(size) + " (see workspace_size)");
    }
    data = workspace.allocate(workspace.user, size);
    if (data == nullptr) {
      throw Error(ErrorKind::memory,
                  "could not allocate " + std::to_string(size) + " bytes of workspace");
    }
  }
  if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    throw Error(ErrorKind::value, "workspace is misaligned; it must start at a multiple of " +
                                      std::to_string(alignment) + " bytes");
  }
  return data;
}

std::unique_ptr<char[]> allocate_scratch(std::size_t size) {
  if (size == 0) return nullptr;
  std::unique_ptr<char[]> memory(new (std::nothrow) char[size]);
  if (memory != nullptr) return memory;
  throw Error(ErrorKind::memory,
              "could not allocate " + std::to_string(size) + " bytes of scratch memory");
}

std::size_t scratch_bytes_for(std::int64_t count, DType dtype) {
  constexpr std::int64_t most = std::int64_t{1} << 56;
  if (count > most) {
    throw Error(ErrorKind::memory,
                "this call needs scratch memory for " + std::to_string(count) + " numbers");
  }
  return (static_cast<std::size_t>(count) * size_of(dtype) + 15) / 16 * 16;
}

}  // namespace softlight
