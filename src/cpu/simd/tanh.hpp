// tanh on vectors, for the softcap.
#pragma once

#include "cpu/simd/math.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <class T>
struct Tanh {
  Vector<T> value;  ///< Within 2.5 eps.
  Vector<T> slope;  ///< 1 - value^2, which keeps its digits where the value rounds to 1.
};

template <class T>
SOFTLIGHT_INLINE Tanh<T> tanh(Vector<T> u) {
  using Real = Vector<T>;
  using Bits = Vector<Word<T>>;
  const Bits sign = Bits(u) & Bits(splat(T{-0.0}));
  const auto size = Real(Bits(u) ^ sign);
  const Real decay = Math<T>::exp(size, Math<T>::constant(-2));

  // Near 0, 1 - decay would cancel. There tanh u = u / (1 + u^2 / (3 + u^2 / (5 + ...))), and the
  // divisor is built up from its end as over / under.
  constexpr int last_odd = is_f32<T> ? 9 : 17;
  const Real square = size * size;
  Real over = Math<T>::constant(last_odd);
  Real under = Math<T>::constant(1);
#pragma GCC unroll 8
  for (int odd = last_odd - 2; odd > 0; odd -= 2) {
    const Real next = multiply_add(square, under, over * static_cast<T>(odd));
    under = over;
    over = next;
  }

  const auto is_near = size < T{0.75};
  const Real value = (is_near ? size * under : T{1} - decay) / (is_near ? over : T{1} + decay);
  return {Real(Bits(value) | sign), decay * (T{1} + value) * (T{1} + value)};
}

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
