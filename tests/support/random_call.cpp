#include "support/random_call.hpp"

#include <algorithm>
#include <cmath>

namespace softlight::test {
namespace {

void choose_shape(DenseCall& call, Random& random, std::int64_t most_elements) {
  const std::int64_t rank = random.pick({1, 2, 2, 2, 2, 3, 3, 4});
  const std::int64_t long_axis = random.one_in(2) ? rank - 1 : random.between(0, rank - 1);
  const std::int64_t grain = random.pick({1, 1, 8});
  call.shape.assign(rank, 1);
  call.shape[long_axis] = random.size_up_to(most_elements / 4 / grain) * grain;
  Dims dim{random.one_in(2) ? long_axis : long_axis - rank};
  for (std::int64_t axis = rank - 1; axis >= 0; --axis) {
    if (axis == long_axis) continue;
    const std::int64_t room = most_elements / count_of(call.shape);
    call.shape[axis] = random.size_up_to(std::min<std::int64_t>(room, 300));
    if (call.shape[axis] > grain) call.shape[axis] -= call.shape[axis] % grain;
    if (random.one_in(6)) dim.push_back(axis);
  }
  call.options.dim = dim;
}

void choose_options(DenseCall& call, Random& random) {
  Options& options = call.options;
  call.form = random.pick(forms::all);
  call.form.with_lse = call.form.takes_lse() && random.one_in(3);
  if (random.one_in(3)) options.scale = random.pick({0.125, 0.3, 2.5, -1.0, -0.7, 0.0});
  if (random.one_in(3)) options.temperature = random.pick({0.6, 1.9});
  if (call.form.may_be_greedy() && random.one_in(12)) options.temperature = 0;
  options.accumulate = call.form.may_accumulate() && random.one_in(5);
  options.empty = random.one_in(4) ? Empty::nan : Empty::zero;
  options.batch_invariant = random.one_in(8);
  call.in_place = call.form.may_run_in_place() && random.one_in(6);
}

void choose_arrays(DenseCall& call, Random& random) {
  call.dtype = random.pick(all_dtypes);
  const Shape per_row = per_row_shape(call.shape, call.options.dim, random.one_in(2));
  // Most callers lay all their arrays out alike, and the fastest plans need that.
  const Layout shared = random.one_in(2) ? Layout{} : random.layout(call.shape);
  for (Operand* operand : {&call.x, &call.grad, &call.out}) {
    if (random.one_in(6)) operand->dtype = random.pick(all_dtypes);
    operand->layout = random.one_in(6) ? random.layout(call.shape) : shared;
    if (random.one_in(6)) operand->layout.offset = random.between(0, 9);
    if (operand != &call.out && !call.in_place && random.one_in(12)) {
      const auto axis = static_cast<int>(random.between(0, std::ssize(call.shape) - 1));
      operand->layout = expanded(call.shape, axis);
    }
  }
  Operand& reduced = call.form.takes_lse()     ? call.lse
                     : call.form.is_backward() ? call.grad
                                               : call.out;
  reduced.shape = per_row;
  reduced.layout = random.layout(per_row);
}

Values random_scores(const DenseCall& call, Random& random) {
  const std::int64_t count = count_of(call.shape);
  Values values = random.normal(count, random.pick({0.01, 1.0, 4.0, 30.0}));
  const double shift = random.pick({0.0, 0.0, -300.0, 1000.0});
  const bool with_ties = random.one_in(5);
  for (double& value : values) value = (with_ties ? std::round(value) : value) + shift;
  const bool negated = (call.form.forward() == Operation::softmin) != (call.options.scale < 0);
  if (random.one_in(3)) {
    const std::int64_t length = random.size_up_to(count);
    std::fill_n(values.begin() + random.between(0, count - length), length, negated ? inf : -inf);
  }
  if (random.one_in(8)) values[random.between(0, count - 1)] = random.pick({nan, inf, -inf});
  return values;
}

}  // namespace

DenseCall random_call(std::uint64_t seed, std::int64_t most_elements) {
  Random random(seed);
  DenseCall call{.seed = seed};
  choose_shape(call, random, most_elements);
  choose_options(call, random);
  choose_arrays(call, random);
  call.x.values = random_scores(call, random);
  return call;
}

}  // namespace softlight::test
