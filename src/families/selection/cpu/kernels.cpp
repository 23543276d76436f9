// A selection's kernels. This file is compiled once for each instruction set.
#include "families/selection/cpu/kernels.hpp"

#include "cpu/simd/math.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {
namespace {

template <class T>
struct Walk {
  using Real = Vector<T>;
  static constexpr int step = lanes<T>;
  static constexpr int group = group_vectors * step;

  /// Lanes past the end of the run get -inf.
  static SOFTLIGHT_INLINE Real load_first(const T* from, int count) {
    if (count >= step) return load(from);
    Real vector = -Math<T>::infinity();
    for (int lane = 0; lane < step - 1; ++lane) {
      if (lane < count) vector[lane] = from[lane];
    }
    return vector;
  }

  /// Calls `visit(scores, at)` for the vectors of `most` scores from `first` on.
  template <class Visit>
  static SOFTLIGHT_INLINE void for_each(Run<T> run, int first, int most, Visit visit) {
    const int end = static_cast<int>(smaller(first + most, run.count));
    int at = first;
    for (; at + step <= end; at += step) visit(load(run.scores + at), at);
    if (at < end) visit(load_first(run.scores + at, end - at), at);
  }

  static SOFTLIGHT_INLINE Real weights(Real scores, const Weighing<T>& how) {
    return Math<T>::exp(scores - how.max, splat(how.sharpness));
  }

  static bool raise(Run<T> run, T* maxima, int groups) {
    decltype(Real{} != Real{}) is_nan{};
    for (int first = 0; first < run.count; first += groups) {
      for_each(run, first, groups, [&](Real scores, int at) SOFTLIGHT_LAMBDA {
        is_nan |= scores != scores;  // NOLINT(misc-redundant-expression)
        T* const own = maxima + (at - first);
        store(own, Math<T>::max(scores, load(own)));
      });
    }
    return any(is_nan);
  }

  /// The bits of many vectors are gathered first, since each loop over bits ends in a mispredicted
  /// branch.
  static int sift(Run<T> run, T low, T high, T* scores, int* places) {
    constexpr int at_once = 64;
    int count = 0;
    for (int first = 0; first < run.count; first += at_once) {
      std::uint64_t found = 0;
      for_each(run, first, at_once, [&](Real own, int at) SOFTLIGHT_LAMBDA {
        found |= std::uint64_t{lane_bits((own >= low) & (own <= high))} << (at - first);
      });
      for (; found != 0; found &= found - 1, ++count) {
        places[count] = first + __builtin_ctzll(found);
        scores[count] = run.scores[places[count]];
      }
    }
    return count;
  }

  static void rank(Run<T> run, int* ranks) {
    for_each(run, 0, run.count, [&](Real own, int at) SOFTLIGHT_LAMBDA {
      decltype(own > own) before{};
      Real distance = lane_numbers<T>() + static_cast<T>(at);
      for (int other = 0; other < run.count; ++other, distance -= 1) {
        const T score = run.scores[other];
        before -= (score > own) | ((score == own) & (distance > 0));
      }
      store(ranks + at, __builtin_convertvector(before, Vector<int, step>));
    });
  }

  static Weights add_weights(Run<T> run, const Weighing<T>& given) {
    const Weighing<T> how = given;
    Weights sums;
    for (int first = 0; first < run.count; first += group) {
      Real top = -Math<T>::infinity();
      for_each(run, first, group,
               [&](Real scores, int /*at*/) SOFTLIGHT_LAMBDA { top = Math<T>::max(scores, top); });
      if (!any(top >= how.floor)) continue;
      Real others{};
      Real largest{};
      for_each(run, first, group, [&](Real scores, int /*at*/) SOFTLIGHT_LAMBDA {
        const Real kept = scores >= how.floor ? weights(scores, how) : Real{};
        others += scores == how.max ? Real{} : kept;
        largest += scores == how.max ? kept : Real{};
      });
      sums.others += total(others);
      sums.largest += total(largest);
    }
    return sums;
  }

  static void emit(Run<T> run, const Weighing<T>& given, bool log, T constant, T* to) {
    const Weighing<T> how = given;
    for_each(run, 0, run.count, [&](Real all, int at) SOFTLIGHT_LAMBDA {
      const Real scores = all >= how.floor ? all : -Math<T>::infinity();
      const Real values =
          log ? (scores - how.max) * how.sharpness - constant : weights(scores, how) * constant;
      store_first(to + at, values, run.count - at);
    });
  }

  static SOFTLIGHT_INLINE Real pulls(Real scores, Real upstream, const Weighing<T>& how,
                                     const Pulling<T>& pulling) {
    const Real all = pulling.log ? upstream : upstream * (weights(scores, how) * pulling.unit);
    return scores >= how.floor ? all : Real{};
  }

  static double add_pulls(Run<T> run, const T* upstream, const Weighing<T>& how,
                          const Pulling<T>& pulling) {
    double sum = 0;
    for (int first = 0; first < run.count; first += group) {
      Real own{};
      for_each(run, first, group, [&](Real scores, int at) SOFTLIGHT_LAMBDA {
        own += pulls(scores, load_first(upstream + at, run.count - at), how, pulling);
      });
      sum += total(own);
    }
    return sum;
  }

  static void emit_gradients(Run<T> run, const T* upstream, const Weighing<T>& given,
                             const Pulling<T>& factors, T* to) {
    const Weighing<T> how = given;
    const Pulling<T> pulling = factors;
    for_each(run, 0, run.count, [&](Real scores, int at) SOFTLIGHT_LAMBDA {
      const Real factor = scores >= how.floor ? splat(pulling.of_kept) : splat(pulling.of_others);
      const Real own = pulls(scores, load_first(upstream + at, run.count - at), how, pulling);
      store_first(to + at, multiply_add(weights(scores, how), factor, own) * pulling.slope,
                  run.count - at);
    });
  }

  static constexpr SelectionKernels<T> kernels{raise, sift,      rank,          add_weights,
                                               emit,  add_pulls, emit_gradients};
};

}  // namespace

constinit const SelectionTable selection_kernels{Walk<float>::kernels, Walk<double>::kernels};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
