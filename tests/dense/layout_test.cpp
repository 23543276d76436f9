// Any axes, strides and alignment give the results of a contiguous copy.
#include <vector>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

std::vector<Layout> awkward_layouts(const Shape& shape, bool is_input) {
  std::vector<Layout> layouts{row_major(shape),  transposed(shape), padded(shape, 5),
                              stepped(shape, 2), flipped(shape, 0), flipped(shape, 1)};
  if (is_input) layouts.insert(layouts.end(), {expanded(shape, 0), expanded(shape, 1)});
  return layouts;
}

TEST_P(OnEverySchedule, OneArrayTransposedSlicedFlippedOrExpanded) {
  int runs = 0;
  for (const auto operand : {&DenseCall::x, &DenseCall::grad, &DenseCall::out}) {
    DenseCall call = usual_call(forms::log_from_x);
    for (const Layout& layout : awkward_layouts(call.shape, operand != &DenseCall::out)) {
      (call.*operand).layout = layout;
      runs += check_if_legal(call) ? 1 : 0;
    }
  }
  EXPECT_GT(runs, 0);
}

TEST_P(OnEverySchedule, EachArrayAtAnotherOddOffset) {
  for (const std::int64_t width : {std::int64_t{30522}, std::int64_t{3002}, usual_width()}) {
    const DenseCall call{.form = forms::softmax_from_y,
                         .shape = {3, width},
                         .dtype = DType::bf16,
                         .x = {.layout = {.offset = 1}},
                         .grad = {.layout = {.offset = 3}},
                         .out = {.layout = {.offset = 7}}};
    if (check_if_legal(arranged(call))) return;
  }
  FAIL() << "no width suits this schedule";
}

TEST_P(OnEverySchedule, EveryArrayAtTheSameOffset) {
  DenseCall call = usual_call(forms::softmax);
  for (const std::int64_t offset : {1, 2, 3, 5}) {
    call.x.layout.offset = call.out.layout.offset = offset;
    check(call);
  }
}

TEST_P(OnEverySchedule, PerRowArraysOfAnyAllowedShapeAndStride) {
  const Shape keepdim{usual_rows, 1};
  for (const Form& form : {forms::softmax.and_lse(), forms::softmax_from_x.and_lse()}) {
    DenseCall call = usual_call(form);
    std::vector<Operand> choices{
        {.shape = keepdim}, {.layout = {{-3}, 1}}, {.layout = {{2, 9}}, .shape = keepdim}};
    if (form.is_backward()) {
      choices.insert(choices.end(), {{.shape = Shape{}}, {.shape = Shape{1}}, {.layout = {{0}}}});
    }
    for (const Operand& choice : choices) {
      call.lse = choice;
      check(call);
    }
  }
}

// Axis 1 of three, with a batch as long as the row, so that no size tells the axes apart.
TEST_P(OnEverySchedule, MasksLengthsAndMixedTypesOnTheMiddleAxis) {
  constexpr std::int64_t n = 24;
  const Layout layout{target().transposed ? Shape{n * n, n, 1} : Shape{n * n, 1, n}};
  const Operand narrow{.layout = layout};
  const Operand wide{.dtype = DType::f32, .layout = layout};
  const DenseCall plain{
      .shape = {n, n, n}, .dtype = DType::f16, .options = {.dim = 1}, .x = narrow, .out = wide};
  std::vector<DenseCall> calls(family_count, plain);
  calls[0].extras[Role::mask].shape = Shape{n, n};
  calls[1].extras[Role::mask].shape = Shape{n, n, 1};
  calls[2].extras[Role::mask].shape = Shape{n, 1, n};
  calls[3].extras[Role::lengths] = {};
  calls[4].form = forms::softmax_from_y;
  calls[4].x = calls[4].grad = wide;
  calls[4].out = narrow;
  for (int index = 0; index < family_count; ++index) {
    if (takes(index)) check(calls[index]);
  }
}

TEST_P(AsPlanned, EachArrayAtAnotherOddOffsetAtVocabularyWidth) {
  check({.form = forms::softmax_from_y,
         .shape = {2, 30522},
         .x = {.layout = {.offset = 1}},
         .grad = {.layout = {.offset = 3}},
         .out = {.layout = {.offset = 7}}});
}

TEST_P(AsPlanned, EveryTupleOfAxes) {
  for (int subset = 1; subset < 16; ++subset) {
    if (!takes(subset, 2)) continue;
    Dims dim;
    for (int axis = 3; axis >= 0; --axis) {
      if ((subset >> axis & 1) != 0) dim.push_back(subset % 2 == 0 ? axis : axis - 4);
    }
    const Form form = usual_forms.at(subset % usual_forms.size());
    check({.form = form, .shape = {3, 5, 2, 7}, .options = {.dim = dim}});
  }
}

TEST_P(AsPlanned, AllAxesOfAViewThatCannotBeMerged) {
  const Shape shape{3, 5, 9};
  check({.form = forms::softmax.and_lse(),
         .shape = shape,
         .options = {.dim = Axes::all()},
         .x = {.layout = transposed(shape)},
         .out = {.layout = padded(shape, 2)}});
}

TEST_P(AsPlanned, SixteenAxes) {
  Shape shape(max_rank, 2);
  if (target().machine == Machine::emulation) shape[0] = shape[5] = shape[10] = shape[15] = 1;
  check({.form = forms::log_softmax.and_lse(),
         .shape = shape,
         .options = {.dim = {1, 3, 5, 7, 9, 11, 13, 14, 15}},
         .x = {.layout = transposed(shape)}});
}

TEST_P(AsPlanned, BatchAsLongAsTheRow) {
  check({.form = forms::logsumexp_from_x, .shape = {6, 6, 6}, .grad = {.shape = Shape{6, 1}}});
  check({.form = forms::logsumexp_from_x, .shape = {6, 6, 6}, .grad = {.shape = Shape{1, 6, 1}}});
}

TEST_P(AsPlanned, ZeroDimensionalAndSingleElementArrays) {
  int index = 0;
  for (const Form& form : usual_forms) {
    if (!takes(index++, 3)) continue;
    for (const Axes& dim : {Axes(0), Axes(-1), Axes::all()}) {
      check({.form = form, .shape = {}, .options = {.dim = dim}});
      check({.form = form, .shape = {1, 1}, .options = {.dim = dim}});
    }
    check({.form = form, .shape = {4, 1}, .x = {.values = {-inf, 3, nan, inf}}});
  }
}

TEST_P(AsPlanned, ArraysWithNoElements) {
  for (const Form& form : usual_forms) {
    for (const Shape& shape : {Shape{0, 2}, Shape{0}, Shape{3, 0}, Shape{2, 0, 3}, Shape{0, 0}}) {
      check({.form = form, .shape = shape});
    }
  }
  const DenseCall rows_of_nothing{.form = forms::logsumexp, .shape = {2, 0}, .options = {.dim = 1}};
  EXPECT_EQ(check(rows_of_nothing).out, (Values{-inf, -inf}));
}

}  // namespace
}  // namespace softlight::test
