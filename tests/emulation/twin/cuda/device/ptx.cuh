// The host twin of src/cuda/device/ptx.cuh.
#pragma once

#include "core/maths/formula.hpp"
#include "cuda/device/words.hpp"
#include "emulation/machine.hpp"

#define SOFTLIGHT_UNROLL_BY(count)

#define SOFTLIGHT_ENTRY(name, threads, Arguments, body)                \
  extern "C" __attribute__((visibility("default"))) void name(         \
      softlight::emulation::Machine* machine, const void* arguments) { \
    softlight::cuda::ptx::machine = machine;                           \
    body(*static_cast<const Arguments*>(arguments));                   \
  }

namespace softlight::cuda::ptx {

inline thread_local emulation::Machine* machine = nullptr;

template <int threads>
unsigned thread_index() {
  return machine->thread_index();
}

inline unsigned block_index() { return machine->block_index(); }
inline void sync_block() { machine->sync_block(); }
inline void sync_warp() { machine->shuffle_xor(0, 1); }
inline void await_earlier_kernels() {}
inline void let_later_kernels_start() {}

template <class Real>
Real shuffle_xor(Real value, int mask) {
  return static_cast<Real>(machine->shuffle_xor(value, mask));
}

template <class Value>
Value shuffle(Value value, int lane) {
  return static_cast<Value>(machine->offer(static_cast<double>(value))[lane & 31]);
}

inline unsigned lanes_that_offer(double wanted, double own) {
  const double* offered = machine->offer(own);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= offered[lane] == wanted ? 1U << lane : 0U;
  return lanes;
}

inline unsigned ballot(bool vote) { return lanes_that_offer(1, vote ? 1 : 0); }
inline unsigned sum_of_warp(unsigned value) {
  for (int mask = 1; mask < 32; mask *= 2) value += shuffle_xor(value, mask);
  return value;
}
inline float multiply_towards_zero(float a, float b) {
  const float nearest = a * b;
  return __builtin_fabs(nearest) > __builtin_fabs(double{a} * b) ? __builtin_nextafterf(nearest, 0)
                                                                 : nearest;
}
inline unsigned peers(unsigned byte) { return lanes_that_offer(byte, byte); }

inline void* place(const char* address, int bytes) { return machine->global(address, bytes); }
inline void* place(SharedAddress address, int bytes) { return machine->shared(address, bytes); }

template <class Value>
Value pin(Value value) {
  return value;
}

template <int bytes, class Address>
Words<bytes> load(Address address, bool wanted = true, Words<bytes> words = {}) {
  if (wanted) {
    words = {};
    __builtin_memcpy(&words, place(address, bytes), bytes);
  }
  return words;
}

template <int bytes, class Address>
void store(Address address, const Words<bytes>& words) {
  __builtin_memcpy(place(address, bytes), &words, bytes);
}

template <int bytes>
Words<bytes> load_once(const char* address, bool wanted, Words<bytes> words = {}) {
  return load(address, wanted, words);
}

template <int bytes>
void store_once(char* address, const Words<bytes>& words) {
  store(address, words);
}

inline void prefetch(const char* address) { place(address, 1); }
inline SharedAddress shared_base() { return machine->shared_base(); }

template <int bytes>
void copy_async(SharedAddress to, const char* from) {
  machine->copy_async(to, from, bytes);
}

inline void copy_start_async(SharedAddress to, const char* from, int bytes) {
  store<16>(to, {{~0U, ~0U, ~0U, ~0U}});  // NaNs, in the place of the zeros that fill the rest
  if (bytes == 16) return copy_async<16>(to, from);
  for (int byte = 0; byte < bytes; ++byte) copy_async<1>(to + byte, from + byte);
}

inline void await_copies() { machine->await_copies(); }

/// Fibers take turns only where they wait, so any update is atomic.
template <class Word, class Address, class Update>
Word update(Address address, Update next) {
  Word& word = *static_cast<Word*>(place(address, sizeof(Word)));
  const Word old = word;
  word = next(old);
  return old;
}

template <class Word, class Address>
Word atomic_add(Address address, Word word) {
  return update<Word>(address, [word](Word old) { return old + word; });
}

template <class Word, class Address>
Word atomic_max(Address address, Word word) {
  return update<Word>(address, [word](Word old) { return old < word ? word : old; });
}

template <class Word>
Word atomic_or(char* address, Word word) {
  return update<Word>(address, [word](Word old) { return old | word; });
}

inline unsigned atomic_claim(SharedAddress address, unsigned word) {
  return update<unsigned>(address, [word](unsigned old) { return old == 0 ? word : old; });
}

inline void open_mailbox(SharedAddress mailbox) { machine->open_mailbox(mailbox); }
inline void expect_mail(SharedAddress mailbox, int bytes) { machine->expect_mail(mailbox, bytes); }
inline void close_mailbox(SharedAddress mailbox) { machine->close_mailbox(mailbox); }
inline void arrive_at_cluster() { machine->arrive_at_cluster(); }
inline void await_cluster() { machine->await_cluster(); }

template <int bytes>
void send(int rank, SharedAddress to, SharedAddress mailbox, const Words<bytes>& words) {
  machine->send(rank, to, mailbox, &words, bytes);
}

inline void await_mailbox(SharedAddress mailbox, unsigned round = 0) {
  machine->await_mailbox(mailbox, round);
}

template <int bytes>
void copy_bytes(void* to, const void* from) {
  __builtin_memcpy(to, from, bytes);
}

inline float float_from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned bits_of(float value) { return __builtin_bit_cast(unsigned, value); }
inline double double_from_bits(unsigned long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned long long bits_of(double value) {
  return __builtin_bit_cast(unsigned long long, value);
}

inline float truncate_to_float(double value) {
  const auto nearest = static_cast<float>(value);
  const bool rounded_away = __builtin_fabs(nearest) > __builtin_fabs(value);
  return rounded_away ? float_from_bits(bits_of(nearest) - 1) : nearest;
}

inline long long round_to_integer(double value) { return __builtin_llrint(value); }

inline int count_bits(unsigned word) { return __builtin_popcount(word); }
inline int lowest_bit(unsigned word) { return word == 0 ? -1 : __builtin_ctz(word); }
inline int highest_bit(unsigned word) { return word == 0 ? -1 : 31 - __builtin_clz(word); }

inline float widen_f16(unsigned word, int index) {
  const unsigned half = word >> (16 * index);
  const unsigned magnitude = (half & 0x7fffU) << 13;
  const float size = (half & 0x7c00U) == 0x7c00U ? float_from_bits(magnitude | 0x7f800000U)
                                                 : float_from_bits(magnitude) * 0x1p112F;
  return (half & 0x8000U) != 0 ? -size : size;
}

inline unsigned round_to_f16(float value) {
  const unsigned sign = (bits_of(value) >> 16) & 0x8000U;
  const float size = __builtin_fabsf(value);
  if (__builtin_isnan(value)) return 0x7fffU;
  if (size >= 65520.0F) return sign | 0x7c00U;
  if (size < 0x1p-14F) return sign | static_cast<unsigned>(__builtin_nearbyintf(size * 0x1p24F));
  const unsigned bits = bits_of(size) - (112U << 23);
  return sign | ((bits + 0xfffU + ((bits >> 13) & 1U)) >> 13);
}

inline unsigned round_to_f16_pair(float low, float high) {
  return round_to_f16(low) | (round_to_f16(high) << 16);
}

/// As on sm_75, which no other test runs.
inline constexpr bool has_bf16 = false;
unsigned round_to_bf16_pair(float low, float high);

inline unsigned max_of_bf16_pairs(unsigned left, unsigned right) {
  const auto larger = [&](int shift) {
    return bits_of(__builtin_fmaxf(float_from_bits(left >> shift << 16),
                                   float_from_bits(right >> shift << 16)));
  };
  return (larger(0) >> 16) | (larger(16) & 0xffff0000U);
}

inline unsigned max_of_f16_pairs(unsigned left, unsigned right) {
  return round_to_f16_pair(__builtin_fmaxf(widen_f16(left, 0), widen_f16(right, 0)),
                           __builtin_fmaxf(widen_f16(left, 1), widen_f16(right, 1)));
}

inline float exp2(float value) {
  const float power = __builtin_exp2f(value);
  return power < 0x1p-126F ? 0.0F : power;
}

template <class Real>
Real reciprocal(Real value) {
  return 1 / value;
}

inline double exp(double value) { return __builtin_exp(value); }
inline float log2(float value) { return __builtin_log2f(value); }
inline double log2(double value) { return __builtin_log2(value); }
inline float abs(float value) { return __builtin_fabsf(value); }
inline double abs(double value) { return __builtin_fabs(value); }
inline float tanh(float value) { return __builtin_tanhf(value); }
inline double tanh(double value) { return __builtin_tanh(value); }
inline float log1p(float value) { return __builtin_log1pf(value); }
inline double log1p(double value) { return __builtin_log1p(value); }
inline float max(float left, float right) { return __builtin_fmaxf(left, right); }
inline double max(double left, double right) { return __builtin_fmax(left, right); }

template <class Real>
Real max_or_nan(Real left, Real right) {
  return left < right || __builtin_isnan(right) ? right : left;
}

inline float canonical(float value) {
  return __builtin_isnan(value) ? float_from_bits(0x7fffffffU) : value + 0.0F;
}

inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

inline unsigned long long multiply_wide(unsigned long long a, unsigned b) { return a * b; }

inline long long multiply_signed(long long a, int b) { return a * b; }

inline unsigned long long multiply_high(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>((static_cast<__uint128_t>(a) * b) >> 64);
}

}  // namespace softlight::cuda::ptx
