#include "selection/fixture.hpp"

#include <set>

#include "families/selection/call.hpp"

namespace softlight::test {
namespace {

bool is_topk(const SelectionCase& call) { return call.selection == Selection::topk_softmax; }
DType real_of(const SelectionCase& call) {
  return call.logits.dtype() == DType::f64 ? DType::f64 : DType::f32;
}

Shape result_shape(const SelectionCase& call) {
  Shape shape = call.rows.shape;
  if (is_topk(call)) shape[1] = call.steps.top_k;
  return call.selection == Selection::sample ? call.rows.row_shape() : shape;
}

/// Of the result or the lse at that place in its array.
double upstream_at(std::int64_t index) { return static_cast<double>(index * 7 % 11 - 4) / 4; }

HostArray upstream_of(const HostArray& result, const Layout& layout) {
  Values values(count_of(result.shape()));
  for (std::int64_t index = 0; index < std::ssize(values); ++index)
    values[index] = upstream_at(index);
  return ScoredRows::filled(result.dtype(), result.shape(), values, layout);
}

template <class LayoutFor>
HostArray bits_of(const HostArray& mask, const LayoutFor& layout_for) {
  const Shape& shape = mask.shape();
  const Shape words{shape[0], (shape[1] + 31) / 32, shape[2]};
  std::vector<std::uint32_t> bits(count_of(words), ~0U);
  for (std::int64_t index = 0; const double value : mask.values()) {
    const std::int64_t position = index / shape[2] % shape[1];
    const std::int64_t word =
        (index / shape[2] / shape[1] * words[1] + position / 32) * shape[2] + index % shape[2];
    if (value == 0) bits[word] &= ~(1U << position % 32);
    ++index;
  }
  Values values;
  for (const std::uint32_t word : bits) values.push_back(static_cast<std::int32_t>(word));
  return ScoredRows::filled(DType::i32, words, values, layout_for(words));
}

class RowJudge {
 public:
  RowJudge(const SelectionCase& call, const Selected& found, const SortedRow& exact,
           std::int64_t row)
      : call_(call),
        found_(found),
        exact_(exact),
        row_(row),
        shape_(result_shape(call)),
        width_(call.rows.width()),
        kept_(width_),
        upstream_(width_) {}

  void sample(double uniform, const SortedRow& bare) const {
    const auto drawn = static_cast<std::int64_t>(found_.indices[row_]);
    if (!std::isfinite(exact_.max)) {
      EXPECT_EQ(drawn, -1);
      if (call_.log_prob) expect(found_.out[row_], nan, 0, "the log-probability");
      return;
    }
    ASSERT_TRUE(drawn >= 0 && drawn < width_ && exact_.fates[drawn] != Fate::cut) << drawn;
    Exact total = 0;
    Exact before = 0;
    Exact unsure = 0;
    for (std::int64_t at = 0; at < width_; ++at) {
      const Exact weight = exact_.fates[at] == Fate::cut ? 0 : exact_.weight(at);
      total += weight;
      before += at < drawn ? weight : 0;
      unsure += exact_.fates[at] == Fate::either ? weight : 0;
    }
    const Exact slack = exact_.margin * total + unsure;
    EXPECT_LE(before - slack, uniform * total) << drawn;
    EXPECT_GE(before + exact_.weight(drawn) + slack, uniform * total) << drawn;
    if (call_.log_prob == LogProb::processed) {
      const Exact value = exact_.depth(drawn) - std::log(total);
      expect(found_.out[row_], value,
             exact_.bound(-value) + unsure / std::max<Exact>(total - unsure, 1),
             "the log-probability");
    } else if (call_.log_prob) {
      const Exact value = std::isfinite(bare.max)
                              ? bare.depth(drawn) - bare.log_sum(std::vector(width_, true))
                          : bare.max < 0 ? -inf
                                         : nan;
      expect(found_.out[row_], value, bare.margin * std::abs(value), "the raw log-probability");
    }
  }

  void truncated() {
    bool has_cut = false;
    for (const std::int64_t at : exact_.order) {
      const double value = found_.out[place(at)];
      const bool shows = call_.log ? value > -inf : value > 0;
      kept_[at] = shows || (!call_.log && exact_.fates[at] == Fate::kept);
      upstream_[at] = upstream_at(place(at));
      ASSERT_NE(exact_.fates[at], kept_[at] ? Fate::cut : Fate::kept) << "at " << at;
      ASSERT_FALSE(has_cut && shows && exact_.noise == 0) << at << " follows a cut element";
      has_cut |= !kept_[at];
    }
    const Exact log_sum = exact_.log_sum(kept_);
    for (std::int64_t at = 0; at < width_; ++at) expect_value(at, at, log_sum);
    if (call_.with_gradient) gradient(kept_, 0);
  }

  void topk() {
    std::vector<std::int64_t> winners;
    for (std::int64_t rank = 0; rank < shape_[1]; ++rank) {
      const auto at = winners.emplace_back(static_cast<std::int64_t>(found_.indices[place(rank)]));
      ASSERT_TRUE(at >= 0 && at < width_) << at << " at rank " << rank;
      const std::int64_t wanted = exact_.order[rank];
      const bool is_close =
          exact_.noise > 0 && std::abs(exact_.score(at) - exact_.score(wanted)) <= exact_.noise;
      ASSERT_TRUE(at == wanted || is_close || std::isnan(exact_.max))
          << "rank " << rank << " is " << at << ", not " << wanted;
      kept_[at] = exact_.score(at) > -inf;
      upstream_[at] = upstream_at(place(rank));
    }
    ASSERT_EQ(std::set(winners.begin(), winners.end()).size(), winners.size());
    const std::vector all(width_, true);
    const Exact log_sum = exact_.log_sum(call_.renormalize ? kept_ : all);
    for (std::int64_t rank = 0; rank < shape_[1]; ++rank)
      expect_value(rank, winners[rank], log_sum);
    if (call_.with_lse) {
      const Exact top = exact_.max * exact_.coldness;
      const Exact lse = std::isfinite(top) ? top + exact_.log_sum(all) : top;
      expect(found_.lse[row_], lse,
             exact_.margin * (1 + exact_.log_sum(all)) + 3 * exact_.eps * std::abs(top), "the lse");
    }
    if (call_.with_gradient)
      gradient(call_.renormalize ? kept_ : all, call_.with_lse ? upstream_at(row_) : 0);
  }

 private:
  [[nodiscard]] std::int64_t place(std::int64_t position) const {
    return call_.rows.index(shape_, row_, position);
  }
  [[nodiscard]] bool is_spoilt() const { return !(exact_.max < inf); }

  void expect(double found, Exact exact, Exact error, const char* what, std::int64_t at = 0,
              std::optional<DType> dtype = {}) const {
    if (testing::Test::HasFailure()) return;
    const Format& format = format_of(dtype.value_or(real_of(call_)));
    const Exact least = exact == 0 && error == 0 ? 0 : format.smallest() + 1e-34;
    const Exact allowed = error + std::abs(exact) * format.eps + least;
    const bool holds = std::isfinite(exact) ? std::abs(found - exact) <= allowed
                                            : same_bits(found, static_cast<double>(exact));
    EXPECT_TRUE(holds) << what << " at " << at << " is " << found << ", not " << exact << " within "
                       << allowed;
  }

  void expect_value(std::int64_t slot, std::int64_t at, Exact log_sum) const {
    const Exact log = is_spoilt() ? nan : kept_[at] ? exact_.depth(at) - log_sum : -inf;
    const Exact value = call_.log ? log : std::exp(log);
    const Exact of_log =
        exact_.bound(exact_.order.size() > 1 ? -exact_.depth(exact_.order[1]) : 0) * std::abs(log) +
        2 * exact_.noise * exact_.coldness;
    expect(found_.out[place(slot)], value,
           call_.log ? of_log : value * exact_.bound(-exact_.depth(at)), "the value", slot);
  }

  /// The probabilities are over `among`.
  void gradient(const std::vector<bool>& among, Exact by_lse) const {
    const Exact log_sum = exact_.log_sum(among);
    const Exact whole_log_sum = exact_.log_sum(std::vector(width_, true));
    const auto probability = [&](std::int64_t at) {
      return among[at] ? std::exp(exact_.depth(at) - log_sum) : 0;
    };
    const auto pull = [&](std::int64_t at) {
      return kept_[at] ? upstream_[at] * (call_.log ? 1 : probability(at)) : 0;
    };
    const auto slack = [&](std::int64_t at) {
      return exact_.bound(-exact_.depth(at)) + 16 * exact_.eps;
    };
    Exact sum = 0;
    Exact size = 0;
    Exact error = 0;
    for (std::int64_t at = 0; at < width_; ++at) {
      sum += pull(at);
      size += std::abs(pull(at));
      error += std::abs(pull(at)) * slack(at);
    }
    for (std::int64_t at = 0; at < width_; ++at) {
      const double found = found_.dx[call_.rows.index(call_.rows.shape, row_, at)];
      if (!exact_.elements[at].included || !std::isfinite(exact_.max)) {
        expect(found, exact_.elements[at].included && is_spoilt() ? nan : 0, 0, "dx", at);
        continue;
      }
      const Exact of_lse = by_lse * std::exp(exact_.depth(at) - whole_log_sum);
      const Exact chain = exact_.is_greedy ? 0 : exact_.coldness;
      const Exact terms = std::abs(pull(at)) + probability(at) * size + std::abs(of_lse);
      expect(found, (pull(at) - probability(at) * sum + of_lse) * exact_.elements[at].slope * chain,
             (terms * slack(at) + probability(at) * error) * std::abs(call_.scale) * chain, "dx",
             at, call_.logits.dtype());
    }
  }

  const SelectionCase& call_;
  const Selected& found_;
  const SortedRow& exact_;
  std::int64_t row_;
  Shape shape_;
  std::int64_t width_;
  std::vector<bool> kept_;
  std::vector<Exact> upstream_;
};

}  // namespace

SelectionCase case_of(Selection selection, const Values& logits, Steps steps, std::int64_t rows) {
  const Shape shape{rows, std::ssize(logits) / rows, 1};
  return {selection, {shape}, ScoredRows::filled(DType::f32, shape, logits), steps};
}

Selected SelectionTest::check(const SelectionCase& call) {
  const Selected found = compute(call);
  const double eps = format_of(real_of(call)).eps;
  const auto scores = call.rows.scores(call.logits, call.scale, call.softcap);
  const auto bare = ScoredRows{call.rows.shape}.scores(call.logits, 1, {});
  const auto each = [&](const std::optional<HostArray>& array, double all) {
    return array ? array->values() : Values(scores.size(), all);
  };
  const Values top_k = each(call.top_k, static_cast<double>(call.steps.top_k));
  const Values top_p = each(call.top_p, call.steps.top_p);
  const Values min_p = each(call.min_p, call.steps.min_p);
  const Values seeds = each(call.seeds, 0);
  for (std::int64_t row = 0; row < call.rows.rows() && !HasFailure(); ++row) {
    SCOPED_TRACE("row " + std::to_string(row));
    const SortedRow exact(scores[row],
                          {static_cast<std::int64_t>(top_k[row]), top_p[row], min_p[row]}, eps);
    RowJudge judge(call, found, exact, row);
    if (is_topk(call)) {
      judge.topk();
    } else if (call.selection == Selection::truncated_softmax) {
      judge.truncated();
    } else {
      const bool has_own = call.seeds && call.seeds->shape().size() > 1;
      const auto word = [&](int at) {
        return static_cast<std::uint64_t>(
            static_cast<std::int64_t>(seeds[(has_own ? 2 * row : 0) + at]));
      };
      const Philox seed = call.seeds ? Philox{word(0), word(1)} : call.seed;
      judge.sample(reference_uniform(seed, has_own ? 0 : row),
                   call.log_prob == LogProb::raw ? SortedRow(bare[row], {}, eps) : exact);
    }
  }
  return found;
}

Selected SelectionTest::compute(SelectionCase call) {
  const bool samples = call.selection == Selection::sample;
  const bool is_dense = call.selection == Selection::truncated_softmax;
  Random random(call.layout_seed.value_or(0));
  const auto layout_for = [&](const Shape& shape) {
    return call.layout_seed ? random.layout(shape) : Layout{};
  };
  const auto array_of = [&](DType dtype, const Shape& shape) {
    return HostArray(dtype, shape, layout_for(shape));
  };
  HostArray indices = array_of(call.index_type, is_dense ? Shape{} : result_shape(call));
  HostArray out = array_of(call.result_type.value_or(real_of(call)), result_shape(call));
  HostArray lse = array_of(out.dtype(), call.rows.row_shape());
  HostArray dx = array_of(call.logits.dtype(), call.rows.shape);
  HostArray state(DType::f64, {selection_state_size(Dims(call.rows.shape), 1)});
  HostArray grad = upstream_of(out, layout_for(out.shape()));
  HostArray grad_lse = upstream_of(lse, layout_for(lse.shape()));
  if (call.packs_mask && call.rows.mask) call.rows.mask = bits_of(*call.rows.mask, layout_for);
  const bool out_in_place =
      call.in_place && is_dense && !call.with_gradient && call.logits.dtype() == out.dtype();

  const auto view = [&](std::optional<HostArray>& array) -> std::optional<ConstView> {
    return array ? std::optional(place(*array)) : std::nullopt;
  };
  const auto run_once = [&](bool backward) {
    SelectionOptions options{
        call.rows.options(call.scale, call.softcap, [&](HostArray& array) { return place(array); }),
        {},
        call.log,
        call.renormalize};
    if (!is_topk(call)) {
      options.cut = {call.steps.top_k, call.steps.top_p, call.steps.min_p,
                     view(call.top_k), view(call.top_p), view(call.min_p)};
    }
    if (samples) options.seed = call.seeds ? Seed(ConstView(place(*call.seeds))) : Seed(call.seed);
    options.log_prob = call.log_prob.value_or(LogProb::processed);
    const View logits = place(call.logits);
    SelectionArrays arrays{logits};
    if (!is_dense) arrays.indices = place(indices);
    if (call.with_gradient) arrays.state = place(state);
    if (backward) {
      arrays.grad = place(grad);
      arrays.dx = call.in_place ? logits : place(dx);
      if (call.with_lse) arrays.grad_lse = place(grad_lse);
    } else {
      if (!samples || call.log_prob) arrays.out = out_in_place ? logits : place(out);
      if (call.with_lse) arrays.lse = place(lse);
    }
    const Selection gradient =
        is_dense ? Selection::truncated_softmax_backward : Selection::topk_softmax_backward;
    const SelectionCall checked(backward ? gradient : call.selection, arrays, options);
    run([&](const cpu::InstructionSet& set) { cpu::run(checked, {.threads = call.threads}, set); },
        [&](cuda::Registry& registry, Scratch scratch, const cuda::Spread* spread) {
          if (!scratch.is_dry()) cuda::run(checked, registry, nullptr, spread);
        });
  };
  run_once(false);
  if (call.with_gradient) run_once(true);
  return {indices.values(), (out_in_place ? call.logits : out).values(), lse.values(),
          (call.in_place ? call.logits : dx).values()};
}

}  // namespace softlight::test
