#include "cpu/elements.hpp"

#include <array>

#include "core/dtype.hpp"
#include "core/integers.hpp"

namespace softlight::cpu {

Elements::Elements(const Job& job, const RowOperands& rows)
    : job_(job),
      problem_(job.problem),
      access_(job.access),
      rows_(rows),
      has_ranges_(job.problem.has_range() || may_skip_rows(job.problem)),
      ranges_(job),
      draws_(job.problem.dropout, job.kernels) {}

void Elements::lay_out(Layout& layout, std::int64_t lines, std::int64_t pitch) {
  const auto take_if = [&](bool needed) { return needed ? layout.take(lines, pitch) : Block{}; };
  bias_ = take_if(problem_.has(ops::bias));
  second_bias_ = take_if(problem_.has(ops::second_bias));
  mask_ = take_if(problem_.has(ops::mask));
  keep_ = take_if(problem_.has(ops::keep));
  slopes_ = take_if(problem_.extras.softcap != 0 && problem_.recipe.is_backward());
  if (problem_.recipe.soft || problem_.recipe.smooth) {
    class_weights_ = take_if(problem_.has(ops::class_weight));
    included_ = take_if(excludes());
    ones_ = layout.take(1, pitch);
  }
  if (excludes()) fills_ = layout.take(1, round_up(job_.plan.panel_rows, job_.kernels.lanes));
  if (problem_.has(ops::keep) && problem_.dropout.kind != ops::Dropout::byte_mask) {
    drawn_ = layout.take(1, ceil_divide(Draws::buffer_bytes(lines, pitch), size_of(problem_.real)));
  }
}

void Elements::prepare() const {
  if (ones_.data != nullptr) job_.kernels.along.fill({1, ones_.pitch, {}, ones_}, {1});
}

/// A bit mask's stride along its row counts words, not elements.
template <class Real>
Block Elements::load_mask_bits(const Window& span) const {
  constexpr int bits = 32;
  const auto* words = static_cast<const std::uint32_t*>(problem_.buffers[ops::mask].data);
  const std::int64_t stride = problem_.row[0].stride[ops::mask];
  const std::int64_t step = job_.along() ? 1 : mask_.pitch;
  for (std::int64_t row = 0; row < span.panel.rows; ++row) {
    const std::uint32_t* own = words + access_.row_offset(ops::mask, span.panel, row);
    for (std::int64_t done = 0; done < span.width;) {
      const std::int64_t position = span.begin + done;
      const std::uint32_t word = own[position / bits * stride] >> (position % bits);
      const std::int64_t count = std::min(bits - position % bits, span.width - done);
      Real* to = &job_.element<Real>(mask_, row, done);
      if (count == bits && step == 1) {  // in a form that compilers vectorise
#pragma GCC unroll 32
        for (int bit = 0; bit < bits; ++bit)
          to[bit] = static_cast<Real>(static_cast<int>(word & 1U << bit));
      } else {
        for (int bit = 0; bit < count; ++bit) to[bit * step] = static_cast<Real>(word >> bit & 1U);
      }
      done += count;
    }
  }
  return mask_;
}

Window Elements::open(const Window& window) {
  if (!excludes()) return window;
  const Window span = ranges_.are_whole() ? window : ranges_.narrow(window);
  inclusion_ = {};
  if (span.width == 0) return span;
  if (!ranges_.are_whole()) ranges_.bound(span, inclusion_);
  if (problem_.buffers[ops::mask].dtype != DType::i32) {
    inclusion_.mask = access_.load_broadcast(ops::mask, span, mask_);
  } else {
    inclusion_.mask =
        problem_.real == DType::f64 ? load_mask_bits<double>(span) : load_mask_bits<float>(span);
  }
  return span;
}

Block Elements::adjust(const Window& span, Block from, const Adjustment& how, Block to) const {
  job_.element_kernels().adjust({span.panel.rows, span.width, from, to}, how);
  return to;
}

Block Elements::load_keep(const Window& window) {
  if (drawn_.data == nullptr) return access_.load_broadcast(ops::keep, window, keep_);
  const auto load = job_.kernels.for_dtype(DType::boolean).load;
  access_.for_each_run(ops::keep, window, keep_, [&](std::int64_t offset, Region run, Block to) {
    const std::int64_t first = problem_.buffers[ops::keep].origin + offset;
    load(draws_.decide(first, run, static_cast<std::uint8_t*>(drawn_.data)), to);
  });
  return keep_;
}

Block Elements::load_source(const Window& span, Block buffer) {
  Block source = access_.load(ops::source, span, buffer);
  PerRow gain = problem_.recipe.reads_scores() ? rows_.gain() : PerRow{1};
  if (problem_.extras.softcap != 0) {
    job_.element_kernels().cap({span.panel.rows, span.width, source, buffer}, gain,
                               problem_.extras.softcap, slopes_);
    source = buffer;
    gain = {1};
  }
  const bool biased = problem_.has(ops::bias) || problem_.has(ops::second_bias);
  if (gain.all == 1 && gain.each == nullptr && !biased && !span_excludes()) return source;
  return adjust(span, source,
                {.factor = gain,
                 .bias = access_.load_broadcast(ops::bias, span, bias_),
                 .second_bias = access_.load_broadcast(ops::second_bias, span, second_bias_),
                 .inclusion = inclusion_,
                 .fill = {job_.recipe.padding}},
                buffer);
}

Block Elements::load_grad(const Window& span, Block buffer) {
  const Block grad = access_.load(ops::grad, span, buffer);
  const bool drops = problem_.has(ops::keep);
  if (!drops && !span_excludes()) return grad;
  return adjust(span, grad,
                {.factor = {drops ? problem_.extras.keep_scale : 1},
                 .inclusion = inclusion_,
                 .keep = load_keep(span)},
                buffer);
}

void Elements::load_class_weights(const Window& span, Tile& tile) {
  const Block ones{ones_.data, 0};
  const auto only_included = [&](Block values, Block buffer) {
    return span_excludes() ? adjust(span, values, {.inclusion = inclusion_}, buffer) : values;
  };
  tile.included = only_included(ones, included_);
  tile.class_weights = tile.included;
  if (problem_.has(ops::class_weight)) {
    // Equal lines are loaded once, unless they will be changed in place.
    const Block weights = span_excludes()
                              ? access_.load(ops::class_weight, span, class_weights_)
                              : access_.load_broadcast(ops::class_weight, span, class_weights_);
    tile.class_weights = only_included(weights, class_weights_);
  }
  if (!problem_.recipe.soft) tile.grad = ones;  // A kernel may read targets that count for nothing.
}

void Elements::conclude(const Window& window, const Window& span, Block results, Block finishes,
                        Block spare) {
  const bool backward = problem_.recipe.is_backward();
  const bool drops = !backward && problem_.has(ops::keep);
  const bool chains = backward && (problem_.extras.chain != 1 || needs_source());
  if (!excludes() && !drops && !chains && !problem_.has(ops::side)) return;

  const auto change = [&](const Window& part, const Adjustment& how) {
    const Block place = access_.part_of(results, window, part);
    if (part.width > 0) adjust(part, place, how, place);
  };
  const std::int64_t span_end = span.begin + span.width;
  const std::array flanks{Window{window.panel, window.begin, span.begin - window.begin},
                          Window{window.panel, span_end, window.begin + window.width - span_end}};
  const PerRow fill{0, fills_.data};
  Fills fills{.are_emitted = true, .are_zero = true};
  if (span_excludes() || span.width < window.width) {
    fills = job_.recipe.excluded(finishes, window.panel.rows, rows_.numbers(), fills_.data);
    for (const Window& flank : flanks) {
      if (flank.width == 0) continue;
      job_.element_kernels().fill(
          {window.panel.rows, flank.width, {}, access_.part_of(results, window, flank)}, fill);
    }
  }
  bool mends = span_excludes() && !fills.are_emitted;
  if (problem_.has(ops::side)) {
    if (mends) change(span, {.inclusion = inclusion_, .fill = fill});
    mends = false;
    access_.store_side(window, results, spare);
  }

  if (chains) {  // The cap's slope at an excluded element may be NaN.
    change(span, {.factor = {problem_.extras.chain},
                  .slopes = slopes_,
                  .inclusion = inclusion_,
                  .fill = fill});
  } else if (drops || mends) {
    change(span, {.factor = {drops ? problem_.extras.keep_scale : 1},
                  .inclusion = mends ? inclusion_ : Inclusion{},
                  .fill = fill,
                  .keep = drops ? load_keep(span) : Block{}});
  }
  if (drops && !fills.are_zero) {
    for (const Window& flank : flanks) change(flank, {.keep = load_keep(flank)});
  }
}

}  // namespace softlight::cpu
