// The table of kernels. This file is compiled once for each instruction set.
#include "cpu/kernels.hpp"

#include "cpu/simd/adjust.hpp"
#include "cpu/simd/columns.hpp"
#include "cpu/simd/gradient.hpp"
#include "cpu/simd/losses.hpp"
#include "cpu/simd/move.hpp"
#include "cpu/simd/philox.hpp"
#include "cpu/simd/picks.hpp"
#include "cpu/simd/pipeline.hpp"
#include "cpu/simd/short_rows.hpp"
#include "cpu/simd/stream.hpp"
#include "cpu/simd/tile.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {
namespace {

using ops::Formula;
using ops::Recipe;
using ops::Stage;

/// Only the states know whether scores are weighed, so the later steps share their kernels.
template <Recipe recipe>
constexpr Recipe unweighed = [] {
  Recipe plain = recipe;
  plain.weighs_scores = false;
  return plain;
}();

template <class T, Recipe recipe, Lanes lie>
constexpr TileKernels tile_kernels() {
  using Kernel = TileKernel<T, unweighed<recipe>, lie>;
  TileKernels kernels{};
  if constexpr (recipe.stage != Stage::finish) kernels.reduce = TileKernel<T, recipe, lie>::reduce;
  if constexpr (recipe.writes_elements()) kernels.emit = Kernel::emit;
  return kernels;
}

template <class T, Recipe recipe, class Format, bool streams = false>
Pipeline pipeline_of(bool adjusts) {
  if constexpr (recipe.is_backward()) {
    return GradientPipeline<T, recipe, Format, streams>::run;
  } else {
    return adjusts ? run_softmax_pipeline<T, Format, true, streams>
                   : run_softmax_pipeline<T, Format, false, streams>;
  }
}

/// What `choose` gives for the type's format, if pipelines support that format.
template <class T, class Choose>
auto for_piped_format(DType dtype, Choose choose) -> decltype(choose(OwnFormat<T>{})) {
  if (dtype == (is_f32<T> ? DType::f32 : DType::f64)) return choose(OwnFormat<T>{});
  // Narrower vectors take so long to convert that there is no waiting to hide.
  if constexpr (is_f32<T> && vector_bytes > 16) {
    if (dtype == DType::bf16) return choose(BF16{});
    if (dtype == DType::f16) return choose(F16{});
  }
  return {};
}

template <class T, Recipe recipe>
Pipeline pipeline_for(DType dtype, bool adjusts, bool streams) {
  return for_piped_format<T>(dtype, [&]<class Format>(Format) {
    if constexpr (std::is_same_v<Format, OwnFormat<T>>) {
      if (streams) return pipeline_of<T, recipe, Format, true>(adjusts);
    }
    return pipeline_of<T, recipe, Format>(adjusts);
  });
}

template <class T>
Pipeline short_row_pipeline_for(DType dtype, bool scales) {
  return for_piped_format<T>(dtype, [&]<class Format>(Format) {
    return scales ? ShortRowPipeline<T, Format, true>::run
                  : ShortRowPipeline<T, Format, false>::run;
  });
}

template <class T, Recipe recipe>
SweepKernel sweep_for(DType dtype) {
  return for_piped_format<T>(
      dtype, []<class Format>(Format) { return ColumnKernel<T, recipe, Format>::sweep; });
}

template <class T, Recipe recipe>
TileKernels converting_kernels_for(DType dtype) {
  return for_piped_format<T>(dtype, []<class Format>(Format) {
    using Kernel = TileKernel<T, recipe, Lanes::along, Format>;
    return TileKernels{Kernel::reduce, Kernel::emit};
  });
}

template <class T, Recipe recipe>
constexpr RecipeKernels recipe_kernels() {
  RecipeKernels kernels{};
  kernels.along = tile_kernels<T, recipe, Lanes::along>();
  kernels.across = tile_kernels<T, recipe, Lanes::across>();
  if constexpr (recipe.stage != Stage::finish) kernels.merge = StateKernels<T, recipe>::merge;
  if constexpr (!recipe.is_loss()) {
    if constexpr (recipe.formula != Formula::log_softmax_grad_from_y) {
      kernels.row_results = StateKernels<T, recipe>::row_results;
    }
    if constexpr (recipe.writes_elements()) {
      kernels.finish = StateKernels<T, unweighed<recipe>>::finish;
    }
  }
  if constexpr (recipe.writes_elements()) {
    kernels.excluded = StateKernels<T, unweighed<recipe>>::excluded;
  }
  constexpr bool from_y = recipe.is_backward() && !recipe.reads_scores();
  if constexpr (recipe == softmax_recipe || from_y) kernels.pipeline = pipeline_for<T, recipe>;
  if constexpr (recipe == softmax_recipe || recipe.formula == Formula::log_softmax || from_y) {
    kernels.sweep = sweep_for<T, recipe>;
    kernels.converting = converting_kernels_for<T, recipe>;
  }
  if constexpr (recipe == softmax_recipe) kernels.short_row_pipeline = short_row_pipeline_for<T>;
  kernels.padding = ops::RowFor<Math<T>, recipe>::pads_with_zero ? 0 : -__builtin_inf();
  kernels.uses_weights = uses_weights<recipe>;
  return kernels;
}

template <class T, Recipe recipe>
constexpr RecipeKernels kernels_of = recipe_kernels<T, recipe>();

template <class T, Formula formula, bool greedy = false>
const RecipeKernels& from_x(bool weighs_scores) {
  return weighs_scores ? kernels_of<T, Recipe{formula, false, greedy, true}>
                       : kernels_of<T, Recipe{formula, false, greedy}>;
}

/// A kernel may sum more than a recipe needs. Plain losses need only what logsumexp does.
template <class T>
const RecipeKernels& for_loss(Recipe recipe) {
  constexpr Formula loss = Formula::loss;
  constexpr Stage partial = Stage::partial;
  if (recipe.soft || (recipe.smooth && recipe.weighs_scores)) {
    return kernels_of<T, Recipe{.formula = loss,
                                .weighs_scores = true,
                                .stage = partial,
                                .soft = true,
                                .smooth = true}>;
  }
  if (recipe.smooth)
    return kernels_of<T, Recipe{.formula = loss, .stage = partial, .smooth = true}>;
  if (recipe.entropy && recipe.weighs_scores) {
    return kernels_of<
        T, Recipe{.formula = loss, .weighs_scores = true, .stage = partial, .entropy = true}>;
  }
  if (recipe.entropy || recipe.weighs_scores) {
    return kernels_of<T, Recipe{.formula = loss, .stage = partial, .entropy = true}>;
  }
  return kernels_of<T, Recipe{Formula::logsumexp, true}>;
}

template <class T>
const RecipeKernels& for_loss_grad(Recipe recipe) {
  constexpr Formula grad = Formula::loss_grad;
  constexpr Stage finish = Stage::finish;
  if (recipe.soft || recipe.smooth) {
    return kernels_of<T, Recipe{.formula = grad, .stage = finish, .soft = true, .smooth = true}>;
  }
  return recipe.entropy ? kernels_of<T, Recipe{.formula = grad, .stage = finish, .entropy = true}>
                        : kernels_of<T, Recipe{.formula = grad, .stage = finish}>;
}

/// The other formulas take either stage with the kernels of the whole.
template <class T>
const RecipeKernels& for_recipe(Recipe recipe) {
  switch (recipe.formula) {
    case Formula::softmax:
      // The greedy recipe is right at any temperature, so one kernel serves both rarer cases.
      return recipe.greedy || recipe.writes_lse
                 ? kernels_of<T, Recipe{Formula::softmax, true, true}>
                 : kernels_of<T, Recipe{Formula::softmax}>;
    case Formula::log_softmax:
      return kernels_of<T, Recipe{Formula::log_softmax}>;
    case Formula::logsumexp:
      return kernels_of<T, Recipe{Formula::logsumexp, true}>;
    case Formula::softmax_grad_from_x:
      return recipe.greedy || recipe.weighs_scores
                 ? from_x<T, Formula::softmax_grad_from_x, true>(recipe.weighs_scores)
                 : kernels_of<T, Recipe{Formula::softmax_grad_from_x}>;
    case Formula::log_softmax_grad_from_x:
      return from_x<T, Formula::log_softmax_grad_from_x>(recipe.weighs_scores);
    case Formula::logsumexp_grad:
      return from_x<T, Formula::logsumexp_grad>(recipe.weighs_scores);
    case Formula::softmax_grad_from_y:
      return kernels_of<T, Recipe{Formula::softmax_grad_from_y}>;
    case Formula::sum:
      return kernels_of<T, Recipe{Formula::sum, true}>;
    case Formula::loss:
      return for_loss<T>(recipe);
    case Formula::loss_grad:
      return for_loss_grad<T>(recipe);
    case Formula::log_softmax_grad_from_y:
      break;
  }
  return kernels_of<T, Recipe{Formula::log_softmax_grad_from_y}>;
}

template <class T>
Mover for_dtype(DType dtype) {
  if (dtype == DType::boolean) return {loader<Boolean, T>, nullptr};
  if (dtype == DType::f16) return mover<F16, T>;
  if (dtype == DType::bf16) return mover<BF16, T>;
  if constexpr (!is_f32<T>) {
    if (dtype == DType::f64) return mover<F64, T>;
  }
  return mover<F32, T>;
}

template <class T>
void add(Block from, Index lines, Index length, Block to) {
  const Index last = length > lanes<T> ? length - lanes<T> : 0;
  for (Index line = 0; line < lines; ++line) {
    const T* terms = line_of<T>(from, line);
    T* sums = line_of<T>(to, line);
    const Vector<T> last_sum = load(sums + last) + load(terms + last);
    for (Index at = 0; at < last; at += lanes<T>)
      store(sums + at, load(sums + at) + load(terms + at));
    store(sums + last, last_sum);
  }
}

template <class T>
constexpr Kernels all_kernels{lanes<T>,
                              for_recipe<T>,
                              for_dtype<T>,
                              element_kernels<T, Lanes::along>,
                              element_kernels<T, Lanes::across>,
                              loss_kernels<T>,
                              pick_kernels,
                              temper<T>,
                              draw,
                              add<T>,
                              stream<T>,
                              clear<T>,
                              fence};

}  // namespace

constinit const Kernels f32 = all_kernels<float>;
constinit const Kernels f64 = all_kernels<double>;

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
