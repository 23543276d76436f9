// Arrays of over 2^31 and 2^32 elements on each schedule. The emulation and the CPU also run a few
// repeats, which keeps this file honest on machines with no GPU.
#include "dense/fixture.hpp"
#include "support/repeated.hpp"

namespace softlight::test {
namespace {

constexpr std::int64_t two_to_31 = std::int64_t{1} << 31;
constexpr std::int64_t two_to_32 = std::int64_t{1} << 32;

struct Pattern {
  /// Without one, the planner decides.
  std::optional<Family> family;
  /// Never a power of two in all, so an index that wraps around lands elsewhere in the pattern.
  Shape shape;
  std::int64_t dim;
  /// The axis along which it repeats. If that is `dim`, the rows themselves grow.
  int axis;
};

std::vector<Pattern> patterns() {
  return {{Family::resident, {3, 1000}, 1, 0},   {Family::cluster, {3, 8200}, 1, 0},
          {Family::staged, {13, 37}, 1, 0},      {Family::split, {3, 20001}, 1, 0},
          {Family::columns, {3, 20, 136}, 1, 0}, {Family::split_columns, {3, 300, 40}, 1, 0},
          {std::nullopt, {1001, 1}, 1, 0},  // more rows than 32 bits count
          {std::nullopt, {3, 1000}, 0, 1},  // strides beyond 32 bits
          {std::nullopt, {4104}, 0, 0}};    // one row of them all
}

DenseCall forward() { return {.in_place = true}; }
DenseCall backward() { return {.form = forms::softmax_from_x, .in_place = true}; }
DenseCall with_dropout() { return {.options = {.dropout = 0.5}}; }
DenseCall with_bias_and_mask() {
  return {.in_place = true, .extras = {{Role::bias, {}}, {Role::mask, {}}}};
}

class HugeArrays : public OnTarget {
 protected:
  /// Without extras, it takes one pattern in `one_in`.
  void check_beyond(std::int64_t count, const DenseCall& call, int one_in = 1) {
    int index = 0;
    for (const Pattern& pattern : patterns()) {
      if (!takes(index++, one_in) || !suits(pattern)) continue;
      const std::string lack = lack_of_memory_in([&] { check_pattern(pattern, count, call); });
      if (!lack.empty()) GTEST_SKIP() << lack;
    }
  }

  void check_mask_beyond(std::int64_t bytes) {
    constexpr std::int64_t margin = 1000;
    const Philox seed{3, 4};
    const Accelerator::Memory mask = accelerator().allocate(bytes + margin);
    accelerator().confine({{mask.get(), mask.get() + bytes + margin}});
    CudaBackend(accelerator())
        .draw_mask({8, bytes + margin}, 0.3, seed, View(mask.get(), DType::u8, {bytes + margin}));
    for (const std::int64_t middle : {margin, bytes / 8, bytes / 2, bytes}) {
      HostArray part(DType::u8, {2 * margin});
      accelerator().copy(static_cast<std::byte*>(part.view().data), mask.get() + middle - margin,
                         2 * margin);
      EXPECT_TRUE(part.values() ==
                  packed(drawn_mask(seed, 0.3, 16 * margin, 8 * (middle - margin))))
          << "around byte " << middle;
    }
  }

 private:
  static bool is_cpu() { return target().machine == Machine::cpu; }

  bool suits(const Pattern& pattern) {
    if (!pattern.family) return true;
    if (is_cpu()) return pattern.family == Family::resident || pattern.family == Family::columns;
    return pattern.family != Family::cluster || accelerator().gpu().info().max_cluster > 1;
  }

  void check_pattern(const Pattern& pattern, std::int64_t count, DenseCall call) {
    const bool rows_grow = pattern.axis == pattern.dim;
    const std::int64_t repeats = repeats_beyond(count, pattern.shape, rows_grow);
    const double dropout = std::exchange(call.options.dropout, 0);
    const double share = (rows_grow ? 1 / static_cast<double>(repeats) : 1) / (1 - dropout);

    call.shape = pattern.shape;
    call.dtype = DType::bf16;
    call.options.dim = pattern.dim;
    if (pattern.shape[pattern.dim] == 1) {  // only a NaN tells such rows apart
      call.x.values.assign(count_of(pattern.shape), 0);
      call.x.values[1] = nan;
    }
    const HostArrays small = make_arrays(call);
    const std::vector<Allowed> allowed = expected_of(call, small).at(Role::out);
    call.options.dropout = dropout;

    std::map<Role, Repeated> large;
    std::map<Role, View> views;
    Accelerator::Regions regions;
    for (const auto& [role, array] : small) {
      large.try_emplace(role, is_cpu() ? *host_ : accelerator(), array, pattern.axis, repeats);
      views.emplace(role, large.at(role).view());
      regions.push_back(large.at(role).region());
    }
    const std::string route = launch(make_arguments(call, views), regions, pattern.family);
    EXPECT_EQ(large.at(holder_of(call, Role::out)).judge(allowed, share, dropout, call.philox), "")
        << "in " << text_of(call) << "\non " << route;
  }

  std::string launch(const Arguments& arguments, const Accelerator::Regions& regions,
                     std::optional<Family> family) {
    if (is_cpu()) {
      softlight::run(arguments.operation, arguments.arrays, arguments.options, {});
      return "the CPU";
    }
    CudaBackend backend(accelerator(), family ? chooser_of(*family) : PlanChooser{});
    return backend.launch(arguments, regions).value();
  }

  /// Its memory is the host's.
  std::unique_ptr<Accelerator> host_ = emulated_accelerator();
};

TEST_P(HugeArrays, OverTwoToThe31Elements) { check_beyond(two_to_31, forward()); }

TEST_P(HugeArrays, OverTwoToThe32Elements) { check_beyond(two_to_32, forward()); }

INSTANTIATE_TEST_SUITE_P(, HugeArrays, ::testing::ValuesIn(huge_targets()), name_of_target);

/// These need up to 22 GB.
class SeveralHugeArrays : public HugeArrays {};

TEST_P(SeveralHugeArrays, GradientsOverTwoToThe32Elements) { check_beyond(two_to_32, backward()); }

TEST_P(SeveralHugeArrays, BiasAndMaskOverTwoToThe32Elements) {
  check_beyond(two_to_32, with_bias_and_mask());
}

TEST_P(SeveralHugeArrays, DropoutDoesNotRepeatOverTwoToThe32Elements) {
  check_beyond(two_to_32, with_dropout());
}

TEST_P(SeveralHugeArrays, PackedMaskOverTwoToThe32Blocks) { check_mask_beyond(two_to_32); }

INSTANTIATE_TEST_SUITE_P(, SeveralHugeArrays, ::testing::Values(Target{"gpu", Machine::gpu}),
                         name_of_target);

class RepeatedPatterns : public HugeArrays {};

TEST_P(RepeatedPatterns, AFewTimes) { check_beyond(10000, forward()); }

TEST_P(RepeatedPatterns, AFewTimesWithMoreArrays) {
  check_beyond(10000, with_dropout(), 3);
  if (target().machine == Machine::emulation) check_mask_beyond(10000);
  if (!takes_extras()) return;
  check_beyond(10000, backward());
  check_beyond(10000, with_bias_and_mask());
}

INSTANTIATE_TEST_SUITE_P(, RepeatedPatterns,
                         ::testing::Values(Target{"emulated", Machine::emulation}, cpu_target()),
                         name_of_target);

}  // namespace
}  // namespace softlight::test
