// The kernels of a loss that ends its rows in the pass, with a row in each lane.
//
// Structs of vectors are not `const` here, since GCC would then keep them on the stack.
#pragma once

#include "core/maths/row_loss.hpp"
#include "cpu/simd/states.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

template <class T>
class LossKernel {
 public:
  /// It has no branch, and no comparison that the baseline's vectors lack.
  template <class Integer>
  static bool has_stray(const Region& classes, std::int64_t count, std::int64_t ignore_index) {
    const auto* from = static_cast<const Integer*>(classes.data);
    const auto last = static_cast<std::uint64_t>(count - 1);
    const auto ignored = static_cast<std::uint64_t>(ignore_index);
    const auto sign_of = [&](auto given) SOFTLIGHT_LAMBDA {
      return (given | (last - given)) & ((given - ignored) | (ignored - given));
    };
    using Words = Vector<std::uint64_t>;
    Words signs{};
    Index at = 0;
    for (; classes.stride == 1 && at + count_of<Words> <= classes.length; at += count_of<Words>) {
      const auto given = load<Integer, count_of<Words>>(from + at);
      signs |= sign_of(Words(__builtin_convertvector(given, Vector<std::int64_t>)));
    }
    std::uint64_t sign = fold(signs, [](auto a, auto b) SOFTLIGHT_LAMBDA { return a | b; });
    for (; at < classes.length; ++at)
      sign |= sign_of(static_cast<std::uint64_t>(std::int64_t{from[at * classes.stride]}));
    return sign >> 63 != 0;
  }

  template <class Integer>
  static void load_targets(const Region& classes, std::int64_t ignore_index, void* to) {
    const auto* from = static_cast<const Integer*>(classes.data);
    T* targets = static_cast<T*>(to);
    Index row = 0;
    if (classes.stride == 1 && static_cast<Integer>(ignore_index) == ignore_index) {
      constexpr int count = vector_bytes / sizeof(std::int64_t);
      const auto ignored = splat<Integer, count>(static_cast<Integer>(ignore_index));
      for (; row + count <= classes.length; row += count) {
        fetch<3>(from + row, classes.length * sizeof(Integer));
        const auto given = load<Integer, count>(from + row);
        const auto narrow = __builtin_convertvector(given == ignored ? -1 : given & most_target,
                                                    Vector<std::int32_t, count>);
        store(targets + row, __builtin_convertvector(narrow, Vector<T, count>));
      }
    }
    for (; row < classes.length; ++row) {
      const Integer given = from[row * classes.stride];
      targets[row] = given == ignore_index ? T{-1} : static_cast<T>(given & most_target);
    }
  }

  static void pick_across(const Patch& patch, const void* targets) {
    for (Index row = 0; row < patch.rows; row += lanes<T>) {
      Real target = at(targets, row);
      Real score{};
      for (Index line = 0; line < patch.width; ++line, target -= T{1}) {
        score = target == T{0} ? load(line_of<T>(patch.from, line) + row) : score;
      }
      store(line_of<T>(patch.to, 0) + row, ops::recorded_pick<Math<T>>(true, score));
    }
  }

  static void apply_across(const Patch& patch, const void* targets) {
    for (Index row = 0; row < patch.rows; row += lanes<T>) {
      Real target = at(targets, row);
      const ops::PickFactor<Real> factor{load(line_of<T>(patch.from, 0) + row),
                                         load(line_of<T>(patch.from, 1) + row)};
      for (Index line = 0; line < patch.width; ++line, target -= T{1}) {
        T* place = line_of<T>(patch.to, line) + row;
        store(place, target == T{0} ? factor.applied_to(load(place)) : load(place));
      }
    }
  }

  static void record_along(const Patch& patch) {
    for (Index row = 0; row < patch.rows; ++row) {
      const T* from = line_of<T>(patch.from, row);
      T* to = line_of<T>(patch.to, row);
      cover(patch.width, lanes<T>, [&](Index at) SOFTLIGHT_LAMBDA {
        store(to + at, ops::recorded_pick<Math<T>>(true, load(from + at)));
      });
    }
  }

  static void end_rows(const LossLines& lines, const Numbers& numbers) {
    const ops::Recipe& recipe = lines.recipe;
    const bool is_plain = recipe.cross_entropy && !recipe.soft && !recipe.smooth &&
                          !recipe.z_loss && !recipe.weighs_scores && numbers.sink == nullptr &&
                          numbers.grad_lse == nullptr && lines.grad_sink == nullptr &&
                          lines.grad_temperature == nullptr && lines.kept == nullptr;
    // The commonest calls get kernels with no test for the others.
    if (recipe.is_backward()) {
      (is_plain ? backward<true> : backward<false>)(lines, numbers);
    } else {
      (is_plain ? forward<true> : forward<false>)(lines, numbers);
    }
  }

 private:
  using Real = Vector<T>;
  using Loss = ops::RowLoss<Math<T>>;
  using Plain = typename Loss::Plain;
  static constexpr int most_target = (1 << 23) - 1;

  static SOFTLIGHT_INLINE Real at(const void* line, Index row) {
    return load(static_cast<const T*>(line) + row);
  }
  static SOFTLIGHT_INLINE Real at(const void* line, Index row, double usual) {
    return line != nullptr ? at(line, row) : Math<T>::constant(usual);
  }

  template <bool is_plain, ops::Formula formula>
  static SOFTLIGHT_INLINE Loss loss_at(const LossLines& lines, const Numbers& given, Index row) {
    constexpr ops::Recipe plain{.formula = formula, .cross_entropy = true, .ends_rows = true};
    const ops::Recipe recipe = is_plain ? plain : lines.recipe;
    const auto field = [&](ops::Field which, bool is_used = true) SOFTLIGHT_LAMBDA {
      return is_used ? load(line_of<T>(lines.states, static_cast<int>(which)) + row) : Real{};
    };
    using enum ops::Field;
    ops::State<Real> state{field(max),
                           field(sum),
                           field(ties),
                           field(dot, recipe.soft),
                           field(moment, recipe.weighs_scores || recipe.entropy),
                           field(cross, recipe.soft || (recipe.weighs_scores && recipe.entropy)),
                           field(mass, recipe.smooth),
                           field(gap, recipe.smooth),
                           field(count, recipe.smooth)};
    auto numbers = numbers_at<T>(splat_numbers<T>(given), given, row);
    const auto& [smoothing, unsmoothed, z_loss] = lines.numbers;
    return {
        recipe,
        is_plain || given.sink == nullptr ? Plain::settle(state, numbers)
                                          : Plain::settle(state, at(given.sink, row), numbers),
        numbers,
        {Math<T>::constant(smoothing), Math<T>::constant(unsmoothed), Math<T>::constant(z_loss)},
        at(is_plain ? nullptr : lines.kept, row, 1)};
  }

  /// Idle lanes do not count.
  template <bool is_plain>
  static SOFTLIGHT_INLINE ops::Pick<Real> pick_at(const LossLines& lines, Index row) {
    const Real target = at(lines.targets, row, lines.recipe.soft ? 0 : -1);
    Real counted = target < T{0} ? Real{} : Math<T>::constant(1);
    if constexpr (!is_plain) counted = at(lines.kept, row, 1) == T{0} ? Real{} : counted;
    return {at(lines.scores, row, __builtin_nan("")), at(lines.weights, row, 1),
            lane_numbers<T>() < static_cast<T>(lines.rows - row) ? counted : Real{}};
  }

  static SOFTLIGHT_INLINE void store_line(void* line, Index row, Real values) {
    store(static_cast<T*>(line) + row, values);
  }

  template <bool is_plain>
  static void forward(const LossLines& given_lines, const Numbers& given_numbers) {
    const LossLines lines = given_lines;
    const Numbers numbers = given_numbers;
    const auto any = [](auto mask) SOFTLIGHT_LAMBDA { return SOFTLIGHT_SIMD::any(mask); };
    double sums[ops::LossTerms<T>::count] = {};
    for (Index row = 0; row < lines.rows;) {
      ops::LossTerms<Real> part;
      for (const Index end = smaller(row + group_vectors * lanes<T>, lines.rows); row < end;
           row += lanes<T>) {
        Loss loss = loss_at<is_plain, ops::Formula::loss>(lines, numbers, row);
        if (lines.lse != nullptr) store_line(lines.lse, row, loss.logsumexp());
        if (lines.entropy != nullptr) store_line(lines.entropy, row, loss.entropy());
        if (lines.value != nullptr)
          store_line(lines.value, row, loss.value(pick_at<is_plain>(lines, row)));
        if (lines.terms != nullptr) part = part + loss.terms(pick_at<is_plain>(lines, row), any);
      }
      sums[0] += total(part.loss);
      sums[1] += total(part.weight);
      sums[2] += total(part.shrunk_loss);
    }
    if (lines.terms != nullptr) __builtin_memcpy(lines.terms, sums, sizeof sums);
  }

  template <bool is_plain>
  static void backward(const LossLines& given_lines, const Numbers& given_numbers) {
    const LossLines lines = given_lines;
    const Numbers numbers = given_numbers;
    const Real of_mean = Math<T>::constant(lines.mean_factor);
    for (Index row = 0; row < lines.rows; row += lanes<T>) {
      ops::Upstream<Real> by{Loss::of_mean(at(lines.value, row, 0), of_mean),
                             at(lines.entropy, row, 0),
                             is_plain ? Real{} : grad_lse_at<T>(numbers, row)};
      auto [gradients, pick] = loss_at<is_plain, ops::Formula::loss_grad>(lines, numbers, row)
                                   .gradients(by, pick_at<is_plain>(lines, row));
      const auto& [pivot, linear, extra, soft, even, fate] = gradients.factors;
      const auto put = [&](Block block, int line, Real values)
                           SOFTLIGHT_LAMBDA { store(line_of<T>(block, line) + row, values); };
      put(lines.finishes, 0, pivot);
      put(lines.finishes, 1, linear);
      put(lines.finishes, 5, fate);
      put(lines.pick_factors, 0, fate == T{1} ? pick.kept : Math<T>::constant(1));
      put(lines.pick_factors, 1, fate == T{1} ? pick.added : Real{});
      if constexpr (is_plain) continue;
      put(lines.finishes, 2, extra);
      put(lines.finishes, 3, soft);
      put(lines.finishes, 4, even);
      if (lines.grad_sink != nullptr) store_line(lines.grad_sink, row, gradients.sink);
      if (lines.grad_temperature != nullptr) {
        store_line(lines.grad_temperature, row, gradients.temperature);
      }
    }
  }
};

template <class T>
inline constexpr LossKernels loss_kernels{LossKernel<T>::template has_stray<std::int32_t>,
                                          LossKernel<T>::template has_stray<std::int64_t>,
                                          LossKernel<T>::template load_targets<std::int32_t>,
                                          LossKernel<T>::template load_targets<std::int64_t>,
                                          LossKernel<T>::pick_across,
                                          LossKernel<T>::apply_across,
                                          LossKernel<T>::record_along,
                                          LossKernel<T>::end_rows};

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
