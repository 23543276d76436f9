// Every intrinsic and all inline PTX. The tests swap this one file for a twin that runs on the
// host.
#pragma once

#include "core/maths/formula.hpp"
#include "cuda/device/words.hpp"

#define SOFTLIGHT_PRAGMA(text) _Pragma(#text)
#define SOFTLIGHT_UNROLL_BY(count) SOFTLIGHT_PRAGMA(unroll count)

#define SOFTLIGHT_ENTRY(name, threads, Arguments, body)                       \
  extern "C" __global__ void __launch_bounds__(threads, SOFTLIGHT_MIN_BLOCKS) \
      name(const __grid_constant__ Arguments arguments) {                     \
    body(arguments);                                                          \
  }

namespace softlight::cuda::ptx {

// Threads.

template <int threads>
SOFTLIGHT_INLINE unsigned thread_index() {
  __builtin_assume(threadIdx.x < threads);
  return threadIdx.x;
}

SOFTLIGHT_INLINE unsigned block_index() { return blockIdx.x; }
SOFTLIGHT_INLINE void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

/// Unlike a shuffle, this also orders the warp's accesses to memory.
SOFTLIGHT_INLINE void sync_warp() { __syncwarp(); }

/// A kernel that starts early must call this before it touches global memory.
SOFTLIGHT_INLINE void await_earlier_kernels() {
  if constexpr (__CUDA_ARCH__ >= 900) asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// Once every block has called this or ended, a next kernel that starts early may do so.
SOFTLIGHT_INLINE void let_later_kernels_start() {
  if constexpr (__CUDA_ARCH__ >= 900) asm volatile("griddepcontrol.launch_dependents;");
}

template <class Real>
SOFTLIGHT_INLINE Real shuffle_xor(Real value, int mask) {
  return __shfl_xor_sync(0xffffffffU, value, mask);
}

/// The value of lane `lane` % 32.
template <class Value>
SOFTLIGHT_INLINE Value shuffle(Value value, int lane) {
  return __shfl_sync(0xffffffffU, value, lane);
}

SOFTLIGHT_INLINE unsigned ballot(bool vote) { return __ballot_sync(0xffffffffU, vote); }

SOFTLIGHT_INLINE unsigned sum_of_warp(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(0xffffffffU, value);
#else
  SOFTLIGHT_UNROLL
  for (int mask = 1; mask < 32; mask *= 2) value += shuffle_xor(value, mask);
  return value;
#endif
}

/// The lanes that hold the same byte. Eight votes beat `match.any` when the bytes differ.
SOFTLIGHT_INLINE unsigned peers(unsigned byte) {
  unsigned same = 0xffffffffU;
  SOFTLIGHT_UNROLL
  for (int bit = 0; bit < 8; ++bit) {
    const bool set = ((byte >> bit) & 1U) != 0;
    const unsigned votes = ballot(set);
    same &= set ? votes : ~votes;
  }
  return same;
}

// Memory.

/// Hides a value's origin from the compiler, which would otherwise recompute it at every use.
template <class Value>
SOFTLIGHT_INLINE Value pin(Value value) {
  if constexpr (sizeof(Value) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

SOFTLIGHT_INLINE float pin(float value) {
  asm volatile("" : "+f"(value));
  return value;
}

SOFTLIGHT_INLINE double pin(double value) {
  asm volatile("" : "+d"(value));
  return value;
}

// A predicate, not a branch: in a branch the first use of the data moves up to the load, and each
// load then waits for the one before.
#define SOFTLIGHT_LOAD_IF(flag, space, rest) \
  "{ .reg .pred p; setp.ne.u32 p, " flag ", 0; @p ld." space rest "; }"

#define SOFTLIGHT_LOAD(space, kind, address)                                      \
  unsigned* w = words.word;                                                       \
  const unsigned flag = wanted;                                                   \
  if constexpr (bytes == 1) {                                                     \
    asm volatile(SOFTLIGHT_LOAD_IF("%2", space, ".u8 %0, [%1]")                   \
                 : "+r"(w[0])                                                     \
                 : kind(address), "r"(flag));                                     \
  } else if constexpr (bytes == 2) {                                              \
    asm volatile(SOFTLIGHT_LOAD_IF("%2", space, ".u16 %0, [%1]")                  \
                 : "+r"(w[0])                                                     \
                 : kind(address), "r"(flag));                                     \
  } else if constexpr (bytes == 4) {                                              \
    asm volatile(SOFTLIGHT_LOAD_IF("%2", space, ".b32 %0, [%1]")                  \
                 : "+r"(w[0])                                                     \
                 : kind(address), "r"(flag));                                     \
  } else if constexpr (bytes == 8) {                                              \
    asm volatile(SOFTLIGHT_LOAD_IF("%3", space, ".v2.b32 {%0, %1}, [%2]")         \
                 : "+r"(w[0]), "+r"(w[1])                                         \
                 : kind(address), "r"(flag));                                     \
  } else {                                                                        \
    asm volatile(SOFTLIGHT_LOAD_IF("%5", space, ".v4.b32 {%0, %1, %2, %3}, [%4]") \
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])                 \
                 : kind(address), "r"(flag));                                     \
  }                                                                               \
  return words

#define SOFTLIGHT_STORE(space, kind, address)                                                  \
  const unsigned* w = words.word;                                                              \
  if constexpr (bytes == 1) {                                                                  \
    asm volatile("st." space ".u8 [%0], %1;" ::kind(address), "r"(w[0]));                      \
  } else if constexpr (bytes == 2) {                                                           \
    asm volatile("st." space ".u16 [%0], %1;" ::kind(address), "r"(w[0]));                     \
  } else if constexpr (bytes == 4) {                                                           \
    asm volatile("st." space ".b32 [%0], %1;" ::kind(address), "r"(w[0]));                     \
  } else if constexpr (bytes == 8) {                                                           \
    asm volatile("st." space ".v2.b32 [%0], {%1, %2};" ::kind(address), "r"(w[0]), "r"(w[1])); \
  } else {                                                                                     \
    asm volatile("st." space ".v4.b32 [%0], {%1, %2, %3, %4};" ::kind(address), "r"(w[0]),     \
                 "r"(w[1]), "r"(w[2]), "r"(w[3]));                                             \
  }

/// Unless `wanted`, it touches no memory and returns `words`.
template <int bytes>
SOFTLIGHT_INLINE Words<bytes> load(const char* address, bool wanted = true,
                                   Words<bytes> words = {}) {
  SOFTLIGHT_LOAD("global", "l", address);
}

template <int bytes>
SOFTLIGHT_INLINE Words<bytes> load(SharedAddress address, bool wanted = true,
                                   Words<bytes> words = {}) {
  SOFTLIGHT_LOAD("shared", "r", address);
}

/// For data that will not be read again soon, and so should leave the caches first.
template <int bytes>
SOFTLIGHT_INLINE Words<bytes> load_once(const char* address, bool wanted, Words<bytes> words = {}) {
  SOFTLIGHT_LOAD("global.cs", "l", address);
}

template <int bytes>
SOFTLIGHT_INLINE void store_once(char* address, const Words<bytes>& words) {
  SOFTLIGHT_STORE("global.cs", "l", address)
}

template <int bytes>
SOFTLIGHT_INLINE void store(char* address, const Words<bytes>& words) {
  SOFTLIGHT_STORE("global", "l", address)
}

template <int bytes>
SOFTLIGHT_INLINE void store(SharedAddress address,
                            const Words<bytes>& words){SOFTLIGHT_STORE("shared", "r", address)}

SOFTLIGHT_INLINE void prefetch(const char* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

SOFTLIGHT_INLINE SharedAddress shared_base() {
  extern __shared__ __align__(16) char window[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(window));
}

/// Starts a copy that passes through no register; `await_copies` ends this thread's.
template <int bytes>
SOFTLIGHT_INLINE void copy_async(SharedAddress to, const char* from) {
  if constexpr (__CUDA_ARCH__ < 800 || bytes < 4) {
    store(to, load<bytes>(from));
  } else if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(bytes));
  }
}

/// The same for the first 1 to 16 `bytes` of a pack. The rest of its copy may be overwritten.
SOFTLIGHT_INLINE void copy_start_async(SharedAddress to, const char* from, int bytes) {
  if constexpr (__CUDA_ARCH__ >= 800) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
  } else if (bytes == 16) {
    copy_async<16>(to, from);
  } else {
    SOFTLIGHT_UNROLL_BY(1)
    for (int byte = 0; byte < bytes; ++byte) copy_async<1>(to + byte, from + byte);
  }
}

SOFTLIGHT_INLINE void await_copies() {
  if constexpr (__CUDA_ARCH__ >= 800) asm volatile("cp.async.wait_all;" ::: "memory");
}

// Atomics on unsigned words of 4 or 8 bytes. Each returns the old value, and orders nothing.

#define SOFTLIGHT_ATOMIC(name, operation, Address, space, kind)   \
  template <class Word>                                           \
  SOFTLIGHT_INLINE Word name(Address address, Word word) {        \
    Word old;                                                     \
    if constexpr (sizeof(Word) == 4) {                            \
      asm volatile("atom." space "." operation "32 %0, [%1], %2;" \
                   : "=r"(old)                                    \
                   : kind(address), "r"(word));                   \
    } else {                                                      \
      asm volatile("atom." space "." operation "64 %0, [%1], %2;" \
                   : "=l"(old)                                    \
                   : kind(address), "l"(word));                   \
    }                                                             \
    return old;                                                   \
  }

SOFTLIGHT_ATOMIC(atomic_add, "add.u", char*, "global", "l")
SOFTLIGHT_ATOMIC(atomic_max, "max.u", char*, "global", "l")
SOFTLIGHT_ATOMIC(atomic_or, "or.b", char*, "global", "l")
SOFTLIGHT_ATOMIC(atomic_add, "add.u", SharedAddress, "shared", "r")
SOFTLIGHT_ATOMIC(atomic_max, "max.u", SharedAddress, "shared", "r")

/// Writes `word` if the place holds 0.
SOFTLIGHT_INLINE unsigned atomic_claim(SharedAddress address, unsigned word) {
  unsigned old;
  asm volatile("atom.shared.cas.b32 %0, [%1], 0, %2;" : "=r"(old) : "r"(address), "r"(word));
  return old;
}

// Clusters. A mailbox is a barrier that ends a round when the expected bytes have arrived.

SOFTLIGHT_INLINE void open_mailbox(SharedAddress mailbox) {
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], 1;\n"
      "fence.mbarrier_init.release.cluster;" ::"r"(mailbox)
      : "memory");
}

/// One thread calls this in each round, before or after the messages arrive.
SOFTLIGHT_INLINE void expect_mail(SharedAddress mailbox, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(mailbox), "r"(bytes)
               : "memory");
}

SOFTLIGHT_INLINE void close_mailbox(SharedAddress mailbox) {
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(mailbox) : "memory");
}

SOFTLIGHT_INLINE void arrive_at_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

SOFTLIGHT_INLINE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Writes to the shared memory of block `rank`, and counts the bytes in that block's mailbox.
template <int bytes>
SOFTLIGHT_INLINE void send(int rank, SharedAddress to, SharedAddress mailbox,
                           const Words<bytes>& words) {
  asm volatile("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(to) : "r"(rank));
  asm volatile("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(mailbox) : "r"(rank));
  const unsigned* w = words.word;
  if constexpr (bytes == 8) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2, %3}, [%1];" ::
            "r"(to),
        "r"(mailbox), "r"(w[0]), "r"(w[1])
        : "memory");
  } else {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
        "[%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
        "r"(mailbox), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
        : "memory");
  }
}

SOFTLIGHT_INLINE void await_mailbox(SharedAddress mailbox, unsigned round = 0) {
  unsigned open = 0;
  while (open == 0) {
    asm volatile(
        "{ .reg .pred open;\n"
        "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 open, [%1], %2;\n"
        "selp.u32 %0, 1, 0, open; }"
        : "=r"(open)
        : "r"(mailbox), "r"(round % 2)
        : "memory");
  }
}

// Numbers.

template <int bytes>
SOFTLIGHT_INLINE void copy_bytes(void* to, const void* from) {
  memcpy(to, from, bytes);
}

SOFTLIGHT_INLINE float float_from_bits(unsigned bits) { return __uint_as_float(bits); }
SOFTLIGHT_INLINE unsigned bits_of(float value) { return __float_as_uint(value); }
SOFTLIGHT_INLINE double double_from_bits(unsigned long long bits) {
  return __longlong_as_double(static_cast<long long>(bits));
}
SOFTLIGHT_INLINE unsigned long long bits_of(double value) { return __double_as_longlong(value); }
SOFTLIGHT_INLINE float truncate_to_float(double value) { return __double2float_rz(value); }
SOFTLIGHT_INLINE float multiply_towards_zero(float a, float b) { return __fmul_rz(a, b); }
SOFTLIGHT_INLINE long long round_to_integer(float value) { return __float2ll_rn(value); }
SOFTLIGHT_INLINE long long round_to_integer(double value) { return __double2ll_rn(value); }

SOFTLIGHT_INLINE int count_bits(unsigned word) { return __popc(word); }
/// Both give -1 for 0.
SOFTLIGHT_INLINE int lowest_bit(unsigned word) { return __ffs(word) - 1; }
SOFTLIGHT_INLINE int highest_bit(unsigned word) { return 31 - __clz(word); }

/// Half `index` (0 or 1) of a word.
SOFTLIGHT_INLINE float widen_f16(unsigned word, int index) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(word >> (16 * index))));
  return value;
}

SOFTLIGHT_INLINE unsigned round_to_f16_pair(float low, float high) {
  unsigned word;
  if constexpr (__CUDA_ARCH__ >= 800) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  } else {
    asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(word)
        : "f"(low), "f"(high));
  }
  return word;
}

inline constexpr bool has_bf16 = __CUDA_ARCH__ >= 800;

SOFTLIGHT_INLINE unsigned round_to_bf16_pair(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  return word;
}

/// Both need `has_bf16`. The maximum of a NaN and a number is the number.
SOFTLIGHT_INLINE unsigned max_of_bf16_pairs(unsigned left, unsigned right) {
  asm("max.bf16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
  return left;
}

SOFTLIGHT_INLINE unsigned max_of_f16_pairs(unsigned left, unsigned right) {
  asm("max.f16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
  return left;
}

/// Within 2 ulp; a result under the smallest normal number is 0.
SOFTLIGHT_INLINE float exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

/// For a normal number. The error is within 2^-22 from 1/2 to 2, and within 2 ulp elsewhere.
SOFTLIGHT_INLINE float log2(float value) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

/// Within 1 ulp.
SOFTLIGHT_INLINE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

SOFTLIGHT_INLINE double reciprocal(double value) { return __drcp_rn(value); }
SOFTLIGHT_INLINE double exp(double value) { return ::exp(value); }
SOFTLIGHT_INLINE double log2(double value) { return ::log2(value); }
SOFTLIGHT_INLINE float abs(float value) { return ::fabsf(value); }
SOFTLIGHT_INLINE double abs(double value) { return ::fabs(value); }
SOFTLIGHT_INLINE float tanh(float value) { return ::tanhf(value); }
SOFTLIGHT_INLINE double tanh(double value) { return ::tanh(value); }
SOFTLIGHT_INLINE float log1p(float value) { return ::log1pf(value); }
SOFTLIGHT_INLINE double log1p(double value) { return ::log1p(value); }
SOFTLIGHT_INLINE float max(float left, float right) { return ::fmaxf(left, right); }
SOFTLIGHT_INLINE double max(double left, double right) { return ::fmax(left, right); }

/// NaN if either is.
template <class Real>
SOFTLIGHT_INLINE Real max_or_nan(Real left, Real right) {
  if constexpr (sizeof(Real) == 4 && __CUDA_ARCH__ >= 800) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(left) : "f"(right));
    return left;
  } else {
    return left < right || right != right ? right : left;
  }
}

/// Turns -0 into +0, and every NaN into one positive NaN.
SOFTLIGHT_INLINE float canonical(float value) {
  asm("add.rn.f32 %0, %0, 0f00000000;" : "+f"(value));
  return value;
}

SOFTLIGHT_INLINE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
SOFTLIGHT_INLINE double fma(double a, double b, double c) { return __fma_rn(a, b, c); }

/// In PTX, since a 64-bit product in C++ takes a second instruction.
SOFTLIGHT_INLINE unsigned long long multiply_wide(unsigned a, unsigned b) {
  unsigned long long product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

SOFTLIGHT_INLINE long long multiply_signed(int a, int b) {
  long long product;
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

SOFTLIGHT_INLINE unsigned long long multiply_high(unsigned long long a, unsigned long long b) {
  return __umul64hi(a, b);
}

}  // namespace softlight::cuda::ptx
