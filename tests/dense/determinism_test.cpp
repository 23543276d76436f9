// The same call gives the same bits; and under batch_invariant, so does the same row.
#include <algorithm>
#include <vector>

#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

TEST_P(OnEverySchedule, SameBitsOnEveryRun) {
  for (const Form& form : {forms::softmax.and_lse(), forms::softmax_from_x.and_lse()}) {
    const DenseCall call = usual_call(form);
    const Outcome first = check(call);
    for (int run = 0; run < 3; ++run) {
      EXPECT_TRUE(same_bits(check(call), first)) << form.name;
    }
  }
}

/// Where one row is put.
struct Setting {
  std::int64_t rows;
  std::int64_t place;
  Layout layout;
};

std::vector<Setting> settings_for(std::int64_t width, std::int64_t most_elements) {
  const std::int64_t many = std::clamp<std::int64_t>(most_elements / width, 6, 4096);
  return {{1, 0, {}},
          {1, 0, {.offset = 1}},
          {5, 3, {}},
          {many, many - 1, {}},
          {5, 1, padded({5, width}, 3)},
          {2, 1, stepped({2, width}, 2)},
          {2, 0, flipped({2, width}, 1)},
          {8, 5, transposed({8, width})}};
}

struct RowResult {
  Values out;
  double lse;
};

class BatchInvariant : public AsPlanned {
 protected:
  /// With `fused`, the call has the options too, and a band that is the same for the row.
  void expect_same_bits_in_every_setting(const Form& form, DType dtype, std::int64_t width,
                                         bool fused = false) {
    const std::int64_t most_elements = target().machine == Machine::emulation ? 1 << 12 : 1 << 19;
    const std::vector<Setting> settings = settings_for(width, most_elements);
    const RowResult alone = run(form, dtype, width, settings[0], fused);
    for (std::size_t index = 1; index < settings.size(); ++index) {
      const RowResult among = run(form, dtype, width, settings[index], fused);
      EXPECT_TRUE(same_bits(among.out, alone.out) && same_bits(among.lse, alone.lse))
          << form.name << ", " << format_of(dtype).name << ", width " << width << ", row "
          << settings[index].place << " of " << settings[index].rows << ", strides "
          << text_of(settings[index].layout.strides) << ", offset "
          << settings[index].layout.offset;
    }
  }

 private:
  RowResult run(const Form& form, DType dtype, std::int64_t width, const Setting& setting,
                bool fused) {
    const auto operand = [&](std::uint64_t seed) {
      Values values = Random(seed + setting.rows).normal(setting.rows * width, 5);
      std::ranges::copy(Random(seed).normal(width, 2), values.begin() + setting.place * width);
      if (setting.place > 0) values[0] = nan;  // a bad neighbour may send a kernel another way
      return Operand{.layout = setting.layout, .values = values};
    };
    DenseCall call{.form = form,
                   .shape = {setting.rows, width},
                   .dtype = dtype,
                   .options = {.batch_invariant = true},
                   .x = operand(100),
                   .grad = operand(200),
                   .out = {.layout = setting.layout}};
    if (fused) {
      const auto per_row = [&](double own, double others) {
        Operand numbers{.values = Values(setting.rows, others)};
        numbers.values[setting.place] = own;
        return numbers;
      };
      Operand mask = operand(400);
      for (double& value : mask.values) value = value > -2 ? 1 : 0;
      call.options = {.scale = 0.3,
                      .batch_invariant = true,
                      .softcap = 20,
                      .window = Window{width - width / 5, 0},
                      .diagonal = width - 2 - setting.place};
      call.extras = {{Role::bias, operand(300)},
                     {Role::mask, mask},
                     {Role::temperature, per_row(0.8, 0)},
                     {Role::sink, per_row(1.5, 90)},
                     {Role::lengths, per_row(static_cast<double>(width - 3), 4)}};
    }
    const Outcome outcome = check(call);
    const auto row = outcome.out.begin() + setting.place * width;
    return {Values(row, row + width), outcome.lse.empty() ? 0 : outcome.lse[setting.place]};
  }
};

TEST_P(BatchInvariant, ShortRows) {
  expect_same_bits_in_every_setting(forms::softmax.and_lse(), DType::f32, 10);
  if (takes_extras()) expect_same_bits_in_every_setting(forms::log_from_x, DType::f32, 64);
}

TEST_P(BatchInvariant, MiddlingRows) {
  expect_same_bits_in_every_setting(forms::softmax_from_y, DType::f32, 1000);
  if (takes_extras()) expect_same_bits_in_every_setting(forms::softmax, DType::f64, 777);
}

TEST_P(BatchInvariant, VocabularyRows) {
  // The lse is f32, so it shows differences that bf16 would round away.
  expect_same_bits_in_every_setting(forms::log_softmax.and_lse(), DType::bf16, 50257);
}

TEST_P(BatchInvariant, LongOddRows) {
  expect_same_bits_in_every_setting(forms::softmax_from_y, DType::f32, 12001);
  if (target().machine != Machine::gpu) return;
  expect_same_bits_in_every_setting(forms::softmax.and_lse(), DType::bf16, 262143);
  expect_same_bits_in_every_setting(forms::log_from_x, DType::bf16, 140001);
  expect_same_bits_in_every_setting(forms::softmax_from_y, DType::f32, 262143);
}

TEST_P(BatchInvariant, RowsTooLongToHold) {
  expect_same_bits_in_every_setting(forms::softmax, DType::f32, 70001);
  if (target().machine == Machine::gpu) {
    expect_same_bits_in_every_setting(forms::softmax, DType::f32, 600000);
  }
}

TEST_P(BatchInvariant, ShortRowsWithOptions) {
  expect_same_bits_in_every_setting(forms::softmax_from_x, DType::f32, 37, true);
}

TEST_P(BatchInvariant, LongRowsWithOptions) {
  expect_same_bits_in_every_setting(forms::softmax.and_lse(), DType::f32, 5000, true);
}

TEST_P(BatchInvariant, RowsOverSeveralAxes) {
  const Shape shape{6, 3, 20};
  DenseCall call{.shape = shape, .options = {.dim = {0, 2}, .batch_invariant = true}};
  const Values first = check(call).out;
  call.x.layout = call.out.layout = transposed(shape);
  EXPECT_TRUE(same_bits(check(call).out, first));
  call.x.layout = call.out.layout = {{20, 120, 1}};  // the row's axes merge
  EXPECT_TRUE(same_bits(check(call).out, first));
}

INSTANTIATE_TEST_SUITE_P(, BatchInvariant, ::testing::ValuesIn(planned_targets()), name_of_target);

}  // namespace
}  // namespace softlight::test
