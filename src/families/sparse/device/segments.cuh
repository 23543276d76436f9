// The segments schedule: each block takes the same number of sorted entries, reads them once, and
// writes the results of the segments that lie within them. carries.cuh finishes the others.
#pragma once

#include "families/sparse/device/carries.cuh"
#include "families/sparse/device/marks.cuh"

namespace softlight::cuda::segmented {

template <Plan plan>
SOFTLIGHT_INLINE void segments(const SegmentArguments& arguments) {
  using Real = RealOf<plan>;
  using Row = RowOf<plan>;
  constexpr int run = plan.run;
  constexpr bool reads_scores = plan.recipe.reads_scores();
  const auto& numbers = coefficients_of<Real>(arguments.values);

  const Tile<plan> tile(arguments);
  tile.fetch();
  const Marks marks = find_marks(tile, arguments);
  const Spread<plan> spread(tile, marks.ends);

  // Scores are kept with their maximum taken off, which frees the registers that held it.
  Real scores[run];
  ops::State<Real> states[run];
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    scores[index] = reads_scores ? tile.template get<ops::source>(index) * numbers.gain : 0;
    // A finite maximum is its own pivot, and leaves a part that is all -inf with no weight.
    states[index] = Row::start(ptx::max(scores[index], static_cast<Real>(-Math<Real>::largest)));
  }
  if constexpr (reads_scores) spread.maxima(states);
  const auto value = [&](int index) SOFTLIGHT_LAMBDA {
    return reads_scores ? scores[index] : tile.template get<ops::source>(index);
  };
  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    scores[index] -= states[index].max;
    Row::add(states[index], value(index), tile.template get<ops::grad>(index), 0, numbers);
  }
  if (marks.bad != 0) {
    for_each_bit<run>(marks.bad, [&](int index) SOFTLIGHT_LAMBDA {
      states[index].sum = Math<Real>::nan();
      if constexpr (plan.recipe.reads_grad()) states[index].dot = Math<Real>::nan();
    });
  }
  spread.sums(states);
  const Span span = spread.span(tile.tile);
  leave_carries<plan>(arguments.carries, tile, span, states);

  SOFTLIGHT_UNROLL
  for (int index = 0; index < run; ++index) {
    states[index].max = 0;
    const auto outcome = Outcome<plan>::of(states[index], numbers);
    tile.put(index, outcome.result(value(index), tile.template get<ops::grad>(index), numbers));
  }
  ptx::sync_block();
  tile.deliver(lesser(span.head, tile.count), lesser(span.tail, tile.count));
}

}  // namespace softlight::cuda::segmented
