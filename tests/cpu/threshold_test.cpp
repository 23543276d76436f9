// Both sides of each number in cpu/plan.hpp, on one thread and on several.
#include <vector>

#include "cpu/fixture.hpp"
#include "cpu/plan.hpp"
#include "softlight/loss.hpp"
#include "support/cpu_backend.hpp"
#include "support/trial.hpp"

namespace softlight::test {
namespace {

namespace tuning = cpu::tuning;

void check(const DenseCall& call) {
  const Trial trial(call);
  for (const cpu::InstructionSet& set : cpu::supported_instruction_sets()) {
    CpuBackend one(set, {.threads = 1});
    const Outcome alone = trial.run(one);
    ASSERT_EQ(alone.fault, "");
    if (count_of(call.shape) < 2 * tuning::least_thread_elements) continue;
    CpuBackend three(with_other_cache(set), {.threads = 3});
    const Outcome shared = trial.run(three);
    ASSERT_EQ(shared.fault, "");
    ASSERT_TRUE(same_bits(alone, shared)) << set.name << ": " << text_of(call);
  }
}

/// Small shapes take a form of each kind in both kinds of arithmetic; larger ones take turns.
void check_shapes(const std::vector<Shape>& shapes, int dim) {
  constexpr std::array kinds{forms::softmax, forms::log_softmax.and_lse(),
                             forms::softmax_from_y.and_lse(), forms::softmax_from_x,
                             forms::log_from_y};
  std::size_t turn = 0;
  for (const Shape& shape : shapes) {
    ++turn;
    for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
      if (count_of(shape) > 5000 && kind != turn % kinds.size()) continue;
      for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
        check({kinds[kind], shape, dtype, {.dim = dim}});
      }
    }
  }
}

/// Each power of two from `first` to `last`, which is where the thresholds of every vector length
/// and type fall, with its neighbours.
std::vector<std::int64_t> around_powers(std::int64_t first, std::int64_t last) {
  std::vector<std::int64_t> sizes;
  for (std::int64_t size = first; size <= last; size *= 2) {
    sizes.insert(sizes.end(), {size - 1, size, size + 1});
  }
  return sizes;
}

TEST(CpuThresholds, ShortRows) {
  std::vector<Shape> shapes;
  for (const std::int64_t width : around_powers(2, 32 * tuning::short_row_vectors)) {
    shapes.insert(shapes.end(), {{1, width}, {17, width}});
  }
  for (const std::int64_t rows : around_powers(2, tuning::most_panel_rows))
    shapes.push_back({rows, 3});
  check_shapes(shapes, 1);
}

TEST(CpuThresholds, TheLastTileTakesInLessThanAVector) {
  std::vector<Shape> shapes;
  for (std::int64_t tile = 2 * cpu::most_strip_vectors; tile <= tuning::tile_bytes / 4; tile *= 2) {
    for (const int rest : {0, 1, 2, 3, 4, 7, 8, 15, 16}) shapes.push_back({2, tile + rest});
  }
  check_shapes(shapes, 1);
}

TEST(CpuThresholds, Columns) {
  constexpr std::int64_t whole = tuning::whole_columns_bytes / tuning::least_run_bytes;
  std::vector<Shape> shapes;
  for (const std::int64_t rows : around_powers(2, tuning::long_run_bytes / 4)) {
    shapes.insert(shapes.end(), {{whole, rows}, {whole + 1, rows}});
  }
  for (const std::int64_t width : {tuning::cache_ways, tuning::cache_ways + 1}) {
    shapes.push_back({width, tuning::clashing_stride_bytes / 4});
  }
  check_shapes(shapes, 0);
  check_shapes({{20, 63, 2}, {20, 64, 2}, {20, 4, 3}}, 1);
}

TEST(CpuThresholds, OptionsThatLieAcrossTheirScores) {
  for (const std::int64_t width : {cpu::most_drawn_at_once - 1, cpu::most_drawn_at_once + 301}) {
    const Shape shape{37, width};
    const Operand turned{.layout = transposed(shape)};
    for (const Form& form : {forms::softmax, forms::softmax_from_x}) {
      check(
          {.form = form, .shape = shape, .options = {.dropout = 0.25}, .x = turned, .out = turned});
      check({.form = form, .shape = shape, .extras = {{Role::bias, turned}, {Role::mask, turned}}});
    }
  }
}

TEST(CpuThresholds, PartsOfSeveralTiles) {
  constexpr std::int64_t rows = tuning::long_run_bytes / 4;
  constexpr std::int64_t across = tuning::most_across_parts * tuning::tile_bytes / 4 / rows;
  for (const std::int64_t width : {across, across + 1}) {
    check({forms::softmax.and_lse(), {width, rows}, DType::f32, {.dim = 0}});
  }
  constexpr std::int64_t along = tuning::most_along_parts * tuning::tile_bytes / 8;
  for (const std::int64_t width : {along, along + 8}) check({forms::softmax, {width}, DType::f64});
}

TEST(CpuThresholds, WeightsKeptAndWorkedOutAgain) {
  constexpr std::int64_t most = tuning::most_kept_bytes / 4;
  for (const std::int64_t width : {most * 7 / 8, most + 1}) {
    check({forms::softmax, {width}, DType::f16});
  }
}

TEST(CpuThresholds, PanelsLeftOverAreSplit) {
  for (const std::int64_t rows :
       {3 * tuning::ample_thread_panels - 1, 3 * tuning::ample_thread_panels + 1}) {
    check({forms::softmax_from_x, {rows, 5000}});
  }
}

TEST(CpuThresholds, StreamedOutputs) {
  constexpr std::int64_t least = tuning::least_streamed_bytes / 8;
  const Operand out{.layout = {.offset = 3}};
  check({.shape = {least / 101 + 1, 101}, .dtype = DType::f64, .out = out});
  check({forms::softmax.and_lse(), {least / 1001 + 1, 1001}, DType::f64, {.dim = 0}});
  check({.shape = {3, 21, cpu::round_up(least / 63 + 1, 8)},
         .dtype = DType::f64,
         .options = {.dim = 1}});
  check({.form = forms::softmax.and_lse(),
         .shape = {3, 21, cpu::round_up(least / 63 + 1, 8)},
         .dtype = DType::f64,
         .options = {.dim = 1}});
  check({.shape = {2 * least + 1}, .out = out});
  check({.shape = {2 * least / 9001 + 1, 9001}, .out = out});
}

/// A span that starts within its tile must not let the weights overwrite results yet to be
/// streamed.
TEST(CpuThresholds, StreamedOutputsUnderAWindow) {
  constexpr std::int64_t least = tuning::least_streamed_bytes / 8;
  for (const std::int64_t width : {1001, 5001}) {
    check({.shape = {least / width + 1, width},
           .dtype = DType::f64,
           .options = {.window = Window{width / 2, 3}, .diagonal = width / 2 - 50, .dropout = 0.25},
           .out = {.layout = {.offset = 3}}});
  }
}

/// An output that takes the place of its input is never streamed.
TEST(CpuThresholds, TheFinishStageStreamsWhatItWritesInPlace) {
  constexpr std::int64_t width = 1001;
  constexpr std::int64_t rows = tuning::least_streamed_bytes / 4 / width + 1;
  std::vector<float> scores(rows * width);
  for (std::size_t at = 0; at < scores.size(); ++at) scores[at] = static_cast<float>(at % 97) / 8;
  const auto agrees = [&](const Dims& strides, const auto& write) {
    std::vector<float> apart(scores.size());
    std::vector<float> in_place = scores;
    const auto view = [&](std::vector<float>& of) {
      return View(of.data(), {rows, width}, strides);
    };
    write(view(scores), view(apart));
    write(view(in_place), view(in_place));
    return apart == in_place;
  };
  const auto shard = [&](const View& x, const View& out) {
    const std::int64_t size = partial_size(Operation::softmax, {.x = x, .out = out});
    std::vector<double> records(size);
    run_sharded(Operation::softmax, {.x = x, .out = out}, {},
                {.total = width, .partial = View(records.data(), {size})});
    run_sharded(Operation::softmax, {.x = x, .out = out}, {},
                {.total = width, .partials = View(records.data(), {1, size})});
  };
  const auto loss = [&](const View& x, const View& dx) {
    const std::vector<std::int64_t> classes(rows, width - 1);
    const ConstView target(classes.data(), {rows});
    float mean = 0;
    const View out(&mean, {});
    const std::int64_t size =
        loss_state_size(Loss::cross_entropy, {.logits = x, .target = target, .out = out});
    std::vector<double> state(size);
    cross_entropy(x, target, out, View(state.data(), {size}));
    cross_entropy_backward(out, x, target, View(state.data(), {size}), dx);
  };
  for (const Dims& strides : {Dims{width, 1}, Dims{1, rows}}) {
    EXPECT_TRUE(agrees(strides, shard));
    EXPECT_TRUE(agrees(strides, loss));
  }
}

TEST(CpuThresholds, PipelinesStopAtTheEndOfTheirAxis) {
  constexpr std::int64_t width = 300;
  constexpr std::int64_t rows = 5 * tuning::tile_bytes / 4 / width / 2 + 8;
  for (const Form& form : {forms::softmax, forms::softmax_from_y}) {
    check({.form = form,
           .shape = {3, rows, width},
           .out = {.layout = {.strides = {(rows + 1) * width, width, 1}}}});
  }
}

}  // namespace
}  // namespace softlight::test
