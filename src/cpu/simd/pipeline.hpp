// The pipeline of softmax. One loop works on three batches of rows: it finds the maxima of the
// next, weighs this one and emits the one before. Reads and writes then wait behind exponentials.
// The bits are those of tile.hpp.
#pragma once

#include "cpu/simd/stream.hpp"

namespace softlight::cpu::SOFTLIGHT_SIMD {

inline constexpr ops::Recipe softmax_recipe{ops::Formula::softmax};

/// The stages in a loop, and how they work.
struct Steps {
  bool reads = false;
  bool weighs = false;
  bool emits = false;
  bool adjusts = false;
  bool keeps_scores = false;  ///< Else `weighs` reads the source again.
  bool streams = false;
};

/// Takes places [begin, end) of the batch at row `first`, and of those on either side of it. If
/// inlined, it would share its registers with the caller's loops, and spill.
template <class T, class Format, Steps steps>
[[gnu::noinline]] void run_steps(const PipelineArguments& arguments, const Numbers& given,
                                 Index first, Index begin, Index end) {
  using Real = Vector<T>;
  using Row = ops::Row<Math<T>, softmax_recipe>;
  using State = ops::State<Real>;
  using Stored = typename Format::Stored;
  constexpr Index step = lanes<T>;
  constexpr Index burst_size = burst_vectors * step;

  const auto numbers = splat_numbers<T>(given);
  const Index width = arguments.width;
  const Index whole = width & -step;
  const std::uintptr_t ahead = arguments.source_ahead_bytes;
  const std::uintptr_t out_prefetch = arguments.out_ahead_bytes;
  for (Index place = begin; place < end; ++place) {
    const Index row = first + place;
    const Stored* next =
        line_of<Stored>(arguments.source, steps.reads ? row + arguments.batch_rows : 0);
    const T* bias = line_of<T>(arguments.bias, steps.adjusts ? row + arguments.batch_rows : 0);
    const T* source = line_of<T>(arguments.source, steps.weighs && !steps.keeps_scores ? row : 0);
    Stored* out = line_of<Stored>(arguments.out, steps.emits ? row - arguments.batch_rows : 0);
    T* scores = line_of<T>(arguments.scores, place);
    T* weights = line_of<T>(arguments.weights, place);

    const State start = Row::start(row_values<T, Lanes::along>(arguments.maxima.data, place));
    const Real pivot = Row::pivot(start.max);
    const auto finish =
        load_finish<typename Row::Finish, T, Lanes::along>(arguments.finishes, place);
    Real max = -Math<T>::infinity();
    const auto emit = [&](Index at, Real weight) SOFTLIGHT_LAMBDA {
      if constexpr (!steps.streams) fetch<3>(out + at, out_prefetch);
      write<Format, steps.streams>(out + at,
                                   Row::result_weighted(finish, weight, weight, Real{}, numbers));
    };
    // Each stage takes what it needs out of `slot` before the one behind it writes there.
    const auto advance = [&](State& state, Index at, Index slot) SOFTLIGHT_LAMBDA {
      if constexpr (steps.weighs) {
        const Real score = load(steps.keeps_scores ? scores + slot : source + at);
        const Real weight = Row::weight(score, pivot, numbers);
        Row::add_weighted(state, score, weight, Real{}, pivot);
        store(weights + slot, weight);
      }
      if constexpr (steps.reads) {
        fetch<3>(next + at, ahead);
        Real score = read<Format, T>(next + at);
        if constexpr (steps.adjusts) score = score * numbers.gain + load(bias + at);
        if constexpr (steps.keeps_scores) store(scores + slot, score);
        max = Math<T>::max(score, max);
      }
    };
    const auto advance_and_emit = [&](State& state, Index at, Index slot) SOFTLIGHT_LAMBDA {
      const Real last_weight = load(weights + slot);
      advance(state, at, slot);
      if constexpr (steps.emits) emit(at, last_weight);
    };

    State state = start;
    State earlier = start;
    for (Index at = 0; at < whole;) {
      carry<Row>(at / step, state, earlier);
      State part = start;
      const Index group_end = smaller(at + group_vectors * step, whole);
      if constexpr (steps.streams) {
        while (at + burst_size <= group_end) {
          burst<burst_vectors>(weights + at, [&](Index offset, Real weight)
                                                 SOFTLIGHT_LAMBDA { emit(at + offset, weight); });
          for (const Index stop = at + burst_size; at < stop; at += step) advance(part, at, at);
        }
        for (Index rest = at; rest < group_end; rest += step) emit(rest, load(weights + rest));
        for (; at < group_end; at += step) advance(part, at, at);
      } else {
        for (; at < group_end; at += step) advance_and_emit(part, at, at);
      }
      state = Row::join(state, part);
    }
    if (!steps.streams && whole != width) {
      State part = start;
      advance_and_emit(part, width - step, whole);
      state = Row::join(state, only_last<T, softmax_recipe>(width - whole, part));
    }
    if constexpr (steps.weighs) {
      line_of<T>(arguments.states, 0)[place] = start.max[0];
      store_totals<T, softmax_recipe>(arguments.states, place, Row::join(state, earlier));
    }
    if constexpr (steps.reads) line_of<T>(arguments.maxima, 0)[place] = greatest(max);
  }
}

template <class T, class Format, bool adjusts, bool streams>
void run_softmax_pipeline(const PipelineArguments& arguments, const Numbers& given) {
  constexpr bool keeps_scores = adjusts || !std::is_same_v<Format, OwnFormat<T>>;
  constexpr auto all =
      run_steps<T, Format, Steps{true, true, true, adjusts, keeps_scores, streams}>;
  // A stage that runs alone sets only the fields that it uses, so that pipelines share its code.
  constexpr auto only_read =
      run_steps<T, Format, Steps{.reads = true, .adjusts = adjusts, .keeps_scores = keeps_scores}>;
  constexpr auto only_weigh =
      run_steps<T, OwnFormat<T>, Steps{.weighs = true, .keeps_scores = keeps_scores}>;
  constexpr auto only_emit = run_steps<T, Format, Steps{.emits = true, .streams = streams}>;

  const Index batch = arguments.batch_rows;
  const auto rows_at = [&](Index first) SOFTLIGHT_LAMBDA {
    return first < 0 || first >= arguments.rows ? 0 : smaller(batch, arguments.rows - first);
  };
  for (Index first = -batch; first < arguments.rows + batch; first += batch) {
    // At either end a stage has no rows. The others then go in turn, the later ones first.
    const Index to_read = rows_at(first + batch);
    const Index to_weigh = rows_at(first);
    const Index to_emit = rows_at(first - batch);
    const Index together = smaller(to_read, to_emit);
    if (together > 0) all(arguments, given, first, 0, together);
    if (to_emit > together) only_emit(arguments, given, first, together, to_emit);
    if (to_weigh > together) only_weigh(arguments, given, first, together, to_weigh);
    if (to_read > together) only_read(arguments, given, first, together, to_read);
    StateKernels<T, softmax_recipe>::finish(arguments.states, arguments.states.data, to_weigh,
                                            given, arguments.finishes);
  }
}

}  // namespace softlight::cpu::SOFTLIGHT_SIMD
