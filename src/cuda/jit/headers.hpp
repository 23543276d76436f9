// The headers of every `maths` and `device` folder, embedded by cmake/embed.cmake.
#pragma once

#include <span>

namespace softlight::cuda::jit {

struct Header {
  const char* path;  // below src/, such as "core/maths/row.hpp"
  const char* text;
};

std::span<const Header> embedded_headers();

/// SHA-256, in hex, of all their paths and texts.
const char* embedded_headers_digest();

}  // namespace softlight::cuda::jit
