// Ordering and merging axes simplifies a call without changing which elements go together.
#include "core/problem.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "support/call.hpp"
#include "support/random.hpp"

namespace softlight::test {
namespace {

Problem problem_of(const DenseCall& call) {
  HostArrays arrays = make_arrays(call);
  return test::problem_of(make_arguments(call, arrays));
}

Shape sizes_of(const AxisList& axes) {
  Shape sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.size);
  return sizes;
}

void expect_axes(const DenseCall& call, const Shape& batch, const Shape& row) {
  const Problem problem = problem_of(call);
  EXPECT_EQ(sizes_of(problem.batch), batch) << text_of(call);
  EXPECT_EQ(sizes_of(problem.row), row) << text_of(call);
  EXPECT_EQ(problem.rows, count_of(batch));
  EXPECT_EQ(problem.width, count_of(row));
}

TEST(Problem, MergesAxesThatEveryArrayWalksAsOne) {
  const Shape shape{2, 3, 4, 5};
  expect_axes({.shape = shape}, {24}, {5});
  expect_axes({.shape = shape, .options = {.dim = {3, 2}}}, {6}, {20});
  expect_axes({.shape = shape, .options = {.dim = Axes::all()}}, {1}, {120});
  expect_axes({.shape = shape, .options = {.dim = 1}}, {20, 2}, {3});
  expect_axes({.shape = shape, .options = {.dim = {0, 2}}}, {5, 3}, {4, 2});
  expect_axes({.shape = shape, .x = {.layout = padded(shape, 3)}}, {24}, {5});
  expect_axes({.shape = shape, .x = {.layout = expanded(shape, 0)}}, {12, 2}, {5});
  expect_axes({.shape = {2, 1, 3, 1}, .x = {.layout = {{3, 77, 1, -5}}}}, {6}, {1});
  expect_axes({.shape = {}}, {1}, {1});
}

TEST(Problem, OrdersAxesByTheirStrides) {
  const Shape shape{2, 3, 4, 5};
  const Operand reversed{.layout = transposed(shape)};
  expect_axes({.shape = shape, .options = {.dim = {0, 1}}, .x = reversed, .out = reversed}, {20},
              {6});
  expect_axes({.shape = shape, .out = reversed}, {2, 3, 4}, {5});
}

TEST(Problem, TurnsAroundAnAxisThatEveryArrayWalksBackwards) {
  const Operand backwards{.layout = flipped({3, 8}, 1)};
  const Problem problem = problem_of({.shape = {3, 8}, .x = backwards, .out = backwards});
  EXPECT_EQ(problem.row[0].stride[ops::source], 1);
  EXPECT_EQ(problem.row[0].stride[ops::out], 1);
}

TEST(Problem, HasNoRowsWhenThereIsNothingToWrite) {
  EXPECT_EQ(problem_of({.shape = {0, 2}}).rows, 0);
  EXPECT_EQ(problem_of({.shape = {2, 0}}).rows, 0);
  EXPECT_EQ(problem_of({.form = forms::logsumexp, .shape = {0, 2}}).rows, 0);
  expect_axes({.form = forms::logsumexp, .shape = {2, 0}}, {2}, {0});
  expect_axes({.form = forms::softmax.and_lse(), .shape = {2, 0, 3}, .options = {.dim = {1, 2}}},
              {2}, {0});
}

TEST(Problem, ComputesInF64OnlyWhereAnArrayOrTheScaleNeedsIt) {
  for (const DType in : all_dtypes) {
    for (const DType out : all_dtypes) {
      EXPECT_EQ(problem_of({.dtype = in, .options = {.scale = 0.1}, .out = {.dtype = out}}).real,
                in == DType::f64 || out == DType::f64 ? DType::f64 : DType::f32);
    }
  }
  EXPECT_EQ(problem_of({.options = {.scale = 1e300}}).real, DType::f64);
  EXPECT_EQ(problem_of({.options = {.temperature = 1e300}}).real, DType::f64);
  EXPECT_EQ(problem_of({.options = {.temperature = 0}}).real, DType::f32);
}

TEST(ReducedShape, RemovesOrKeepsTheAxesOfDim) {
  EXPECT_EQ(reduced_shape({2, 3, 4}, -1), Dims({2, 3}));
  EXPECT_EQ(reduced_shape({2, 3, 4}, {2, 0}, true), Dims({1, 3, 1}));
  EXPECT_EQ(reduced_shape({2, 0}, Axes::all()), Dims{});
  EXPECT_EQ(reduced_shape({}, 0, true), Dims{});
}

/// The addresses of x, out and lse that one element touches; and those of a row.
using Addresses = std::array<const float*, 3>;
using Row = std::vector<Addresses>;

struct Walk {
  Addresses origin{};
  std::array<Shape, 2> sizes;                   // batch and row, slowest first
  std::array<std::array<Shape, 3>, 2> strides;  // the same, for each array

  [[nodiscard]] std::vector<Row> rows(bool keep_order_in_row) const {
    std::vector<Row> rows(count_of(sizes[0]), Row(count_of(sizes[1])));
    for (std::size_t array = 0; array < origin.size(); ++array) {
      const auto starts = offsets_of(sizes[0], strides[0].at(array));
      const auto steps = offsets_of(sizes[1], strides[1].at(array));
      for (std::size_t place = 0; place < starts.size() * steps.size(); ++place) {
        const std::size_t row = place / steps.size();
        const std::size_t index = place % steps.size();
        rows[row][index].at(array) = origin.at(array) + starts[row] + steps[index];
      }
    }
    if (!keep_order_in_row) std::ranges::for_each(rows, std::ranges::sort);
    std::ranges::sort(rows);
    return rows;
  }
};

Walk walk_of(const Problem& problem) {
  Walk walk;
  const std::array operands{ops::source, ops::out, ops::lse};
  for (std::size_t part = 0; part < 2; ++part) {
    const AxisList& axes = part == 0 ? problem.batch : problem.row;
    for (int axis = axes.size() - 1; axis >= 0; --axis) {
      walk.sizes.at(part).push_back(axes[axis].size);
      for (std::size_t array = 0; array < operands.size(); ++array) {
        walk.origin.at(array) = static_cast<float*>(problem.buffers.at(operands.at(array)).data);
        walk.strides.at(part).at(array).push_back(axes[axis].stride.at(operands.at(array)));
      }
    }
  }
  return walk;
}

Walk walk_of(const DenseCall& call, HostArrays& arrays) {
  Walk walk;
  const std::array roles{Role::x, Role::out, Role::lse};
  const std::vector<bool> in_row = row_axes_of(call.shape, call.options.dim);
  for (int axis = 0; axis < std::ssize(call.shape); ++axis) {
    const std::size_t part = in_row[axis] ? 1 : 0;
    walk.sizes.at(part).push_back(call.shape[axis]);
    for (std::size_t array = 0; array < roles.size(); ++array) {
      const View view = arrays.at(roles.at(array)).view();
      walk.origin.at(array) = static_cast<float*>(view.data);
      walk.strides.at(part).at(array).push_back(view.shape[axis] == 1 ? 0 : view.strides[axis]);
    }
  }
  return walk;
}

TEST(Problem, TouchesTheSameElementsAsTheCall) {
  for (int seed = 0; seed < 2000 * effort(); ++seed) {
    Random random(seed);
    DenseCall call{.form = forms::softmax.and_lse(), .shape = Shape(random.between(1, 5))};
    Dims dim;
    for (std::int64_t axis = 0; axis < std::ssize(call.shape); ++axis) {
      call.shape[axis] = random.between(1, 3);
      if (random.one_in(2)) dim.push_back(axis);
    }
    call.options = {.dim = dim.empty() ? Axes(-1) : dim, .batch_invariant = random.one_in(2)};
    call.out.layout = random.layout(call.shape);
    call.x.layout =
        random.pick({call.out.layout, random.layout(call.shape), expanded(call.shape, 0)});
    call.lse.shape = per_row_shape(call.shape, call.options.dim, true);
    call.lse.layout = random.layout(call.lse.shape.value());

    HostArrays arrays = make_arrays(call);
    const bool ordered = call.options.batch_invariant;
    const Problem problem = problem_of(make_arguments(call, arrays));
    ASSERT_TRUE(walk_of(problem).rows(ordered) == walk_of(call, arrays).rows(ordered))
        << "seed " << seed << ": " << text_of(call);
  }
}

}  // namespace
}  // namespace softlight::test
