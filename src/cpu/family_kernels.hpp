// A family's own table of kernels, which `softlight_family_simd` compiles for each instruction set.
#pragma once

#include <string_view>

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-dynamic-static-initializers)

/// Use it in the namespace softlight::cpu. Each table is constinit where it is defined.
#define SOFTLIGHT_DECLARE_KERNELS(Table, name) \
  namespace baseline {                         \
  extern const Table name;                     \
  }                                            \
  namespace avx2 {                             \
  extern const Table name;                     \
  }                                            \
  namespace avx512 {                           \
  extern const Table name;                     \
  }

/// The table for the instruction set of that name.
#ifdef __x86_64__
#define SOFTLIGHT_KERNELS_FOR(set, name)                            \
  (std::string_view(set) == "avx512" ? softlight::cpu::avx512::name \
   : std::string_view(set) == "avx2" ? softlight::cpu::avx2::name   \
                                     : softlight::cpu::baseline::name)
#else
#define SOFTLIGHT_KERNELS_FOR(set, name) (static_cast<void>(set), softlight::cpu::baseline::name)
#endif

// NOLINTEND(bugprone-macro-parentheses, bugprone-dynamic-static-initializers)
