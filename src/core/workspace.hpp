// The caller's scratch memory.
#pragma once

#include <cstddef>

#include "softlight/options.hpp"

namespace softlight {

/// `size` bytes of it, allocated if need be; null for none. Throws if they cannot be had.
void* obtain(const Workspace& workspace, std::size_t size);

/// For `count` numbers; a multiple of 16. Throws if no memory could hold them.
std::size_t scratch_bytes_for(std::int64_t count, DType dtype);

}  // namespace softlight
