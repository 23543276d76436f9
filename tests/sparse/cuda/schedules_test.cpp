// The corners of the GPU's schedules, reached with small tiles on the emulation and on a real GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "sparse/trial.hpp"

namespace softlight::test {
namespace {

using cuda::segmented::Tuning;

/// Four warps, so that segments cross some and fill others.
constexpr Tuning small_tiles{.threads = 128,
                             .run = 3,
                             .merge_threads = 32,
                             .finish_threads = 32,
                             .scatter_threads = 64,
                             .sort_run = 4,
                             .checked_elements = 1,
                             .bucket_entries = 4000,
                             .fill_threads = 128,
                             .fill_run = 4,
                             .piece_threads = 64,
                             .piece_run = 2,
                             .piece_bits = 9,
                             .cached_bytes = 1 << 14};

class SparseSchedules : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    cuda::DeviceInfo narrow = h100;
    narrow.multiprocessors = 1;  // a block of the scatter schedule takes several tiles
    narrow.threads_per_multiprocessor = 128;
    narrow.max_grid = 7;
    try {
      site.emplace(GetParam() == "gpu" ? real_accelerator() : emulated_accelerator(narrow),
                   small_tiles);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  void check(const SparseCase& call) {
    const SparseTrial trial(call);
    EXPECT_EQ(trial.judge(trial.run(*site)), "") << call.text();
  }

  /// Segments of these lengths, with their entries in any order.
  static Structure shuffled(const Shape& lengths) {
    Structure structure = segments_of(Storage::segment_ids, lengths);
    Random random(1);
    Shape& ids = structure.positions[0];
    for (std::int64_t last = std::ssize(ids) - 1; last > 0; --last) {
      std::swap(ids[last], ids[random.between(0, last)]);
    }
    return structure;
  }

  static Structure sorted(const Shape& lengths) {
    Structure structure = segments_of(Storage::segment_ids, lengths);
    std::ranges::sort(structure.positions[0]);
    return structure;
  }

  std::optional<Site> site;
};

// With 20 lanes a tile has 12 entries and a merge takes 4 tiles, so these cross four levels.
TEST_P(SparseSchedules, CarriesSegmentsThroughEveryLevel) {
  for (const Shape& lengths : {Shape{800}, Shape{12, 36, 1, 47, 96, 0, 192, 11, 1, 401, 3},
                               Shape{47, 1, 1, 142, 2, 191, 385}}) {
    check({.structure = segments_of(Storage::segment_offsets, lengths),
           .form = forms::log_softmax,
           .inner = {20}});
  }
}

TEST_P(SparseSchedules, EndsSegmentsAtEveryPlaceInATile) {
  Random random(2);
  for (const std::int64_t longest : {3, 100, 900}) {
    std::vector<Shape> keys;
    for (std::int64_t row = 0; keys.size() < 2000; ++row) {
      const std::int64_t length = random.size_up_to(longest);
      for (std::int64_t column = 0; column < length; ++column) {
        keys.push_back({row / 3, row % 3, column});
      }
    }
    check({.structure = coo_of({1000, 3, longest}, keys),
           .form = forms::softmax_from_y,
           .source_type = DType::bf16,
           .strided = longest == 100});
  }
}

// A hub's small terms lie under the first word of its sum, and more cells than a block has slots
// send the others to global memory.
TEST_P(SparseSchedules, ScattersTermsOfAnySize) {
  Shape lengths(900, 2);
  lengths[5] = 1500;
  const Structure ids = shuffled(lengths);
  Values x = Random(3).normal(ids.entries, 8);
  const Shape& positions = ids.positions[0];
  const auto in_hub = [&](std::int64_t id) { return std::ranges::count(positions, id) > 2; };
  x.at(std::ranges::find_if(positions, in_hub) - positions.begin()) = 70;
  for (const Form& form : {forms::log_softmax, forms::softmax_from_y}) {
    check({.structure = ids,
           .form = form,
           .source_type = DType::f64,
           .grad_type = DType::f64,
           .out_type = DType::f64,
           .x = x});
  }
}

// Some threads have no lane, and a block's last round is short. The hub's slot is passed on whole.
TEST_P(SparseSchedules, ScattersEntriesOfSeveralLanes) {
  Shape lengths(400, 3);
  lengths[7] = 901;
  for (const auto& [lanes, form] :
       {std::pair{6, forms::log_softmax}, {35, forms::softmax_from_y}}) {
    const SparseCase call{
        .structure = shuffled(lengths), .form = form, .inner = {lanes}, .in_place = true};
    const SparseTrial trial(call);
    const Values result = trial.run(*site);
    EXPECT_EQ(trial.judge(result), "") << call.text();

    Structure spoiled = call.structure;
    const std::int64_t id = spoiled.positions[0].back();
    std::ranges::replace(spoiled.positions[0], id, std::int64_t{400});
    Values expected = result;
    for (std::size_t place = 0; place < expected.size(); ++place) {
      if (spoiled.positions[0][place / lanes] == 400) expected[place] = nan;
    }
    EXPECT_TRUE(same_bits(trial.run(*site, spoiled), expected)) << call.text();
  }
}

// The hub's bucket falls into several pieces, some buckets are empty, and the last is short.
TEST_P(SparseSchedules, ScattersThroughBuckets) {
  Shape lengths(9001);
  Random random(5);
  for (int entry = 0; entry < 4000; ++entry) ++lengths[random.between(0, 6000)];
  lengths[300] = 1500;
  lengths.back() = 3;
  SparseCase call{shuffled(lengths)};
  const Shape& ids = call.structure.positions[0];
  call.x = random.normal(call.structure.entries, 8);
  const Values shifts{-FLT_MAX, -245000, 1e8, 1.1e12};
  for (std::size_t entry = 0; entry < ids.size(); ++entry) {
    if (ids[entry] % 10 == 1) call.x[entry] = random.pick({-inf, -inf, 0.0, 0.0, inf, nan});
    if (ids[entry] % 10 == 2) call.x[entry] = random.pick({0.0, -20.0});
    if (ids[entry] % 10 == 3) call.x[entry] = shifts[ids[entry] / 10 % shifts.size()];
  }
  for (const Form& form :
       {forms::log_softmax, forms::softmax_from_y, forms::softmax, forms::log_from_y}) {
    call.form = form;
    const SparseTrial trial(call);
    const Values result = trial.run(*site);
    EXPECT_EQ(trial.judge(result), "") << call.text();

    SparseCase prepared = call;
    prepared.prepared = true;
    EXPECT_TRUE(same_bits(SparseTrial(prepared).run(*site), result)) << call.text();
    Structure spoiled = call.structure;
    const auto entry = std::ranges::find(ids, 0) - ids.begin();
    spoiled.positions[0].at(entry) = std::int64_t{1} << 32;
    EXPECT_TRUE(std::isnan(trial.run(*site, spoiled)[entry]));
    if (form.is_backward() && GetParam() != "gpu" && effort() == 1) break;
  }
}

// Only the segments schedule gives the bits that offsets give. In place, so that the way for
// unsorted ids would spoil them if it ran too.
TEST_P(SparseSchedules, NoticesIdsThatAreSorted) {
  Shape lengths(300, 7);
  lengths[9] = 0;
  lengths[100] = 700;
  SparseCase scattered{.structure = sorted(lengths), .inner = {3}, .in_place = true};
  SparseCase unbounded = scattered;
  unbounded.structure.says_segments = false;
  unbounded.structure.index_type = DType::i32;
  unbounded.structure.step = 3;
  unbounded.form = forms::softmax_from_y;
  const SparseCase prepared{.structure = sorted(Shape(90, 50)), .prepared = true};
  for (SparseCase call : {scattered, unbounded, prepared}) {
    const SparseTrial trial(call);
    const Values result = trial.run(*site);
    EXPECT_EQ(trial.judge(result), "") << call.text();
    call.structure.storage = Storage::segment_offsets;
    EXPECT_TRUE(same_bits(SparseTrial(call).run(*site), result)) << call.text();
  }
}

// The check's tiles have 2048 ids. Taken for sorted, these would give NaN.
TEST_P(SparseSchedules, NoticesOneFallAnywhere) {
  for (const int entry : {1, 32, 256, 2047, 2048, 2049, 4096, 4097}) {
    Structure ids = sorted(Shape(683, 6));
    std::ranges::rotate(ids.positions[0], ids.positions[0].end() - entry);
    check({.structure = ids, .in_place = true});
  }
}

// With tiles so large that the ids' bytes count against shared memory.
TEST_P(SparseSchedules, GivesSortedIdsOfEitherTypeTheSameBits) {
  site.emplace(GetParam() == "gpu" ? real_accelerator() : emulated_accelerator(h100),
               Tuning{.checked_elements = 1});
  SparseCase call{sorted(Shape(30, 200))};
  const Values wide = SparseTrial(call).run(*site);
  call.structure.index_type = DType::i32;
  EXPECT_TRUE(same_bits(SparseTrial(call).run(*site), wide));
}

TEST_P(SparseSchedules, SpoilsOnlyTheBadOnesOfSortedIds) {
  for (const DType type : {DType::i32, DType::i64}) {
    SparseCase call{.structure = sorted(Shape(100, 10)), .inner = {2}};
    call.structure.index_type = type;
    const SparseTrial trial(call);
    Values expected = trial.run(*site);
    Shape& ids = call.structure.positions[0];
    std::fill_n(ids.begin(), 10, -1);
    std::fill_n(ids.rbegin(), 10, 100);
    std::fill_n(expected.begin(), 20, nan);
    std::fill_n(expected.rbegin(), 20, nan);
    EXPECT_TRUE(same_bits(trial.run(*site, call.structure), expected));
  }
}

TEST_P(SparseSchedules, ScattersGradientsThatAreNotFiniteOrNotNormal) {
  const Values y{0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0, 0, 0.5, 0.5, 0.25, 0.75, 0.5, 0.5};
  const Values grad{inf, 1, inf, -inf, 1, -inf, nan, 1, nan, 1, 0x1p-1068, 0, 0x1p1023, -0x1p1022};
  const Values dx{nan, -inf, nan, nan,       inf,        nan,      0,
                  0,   nan,  nan, 0x3p-1072, -0x3p-1072, 0x3p1020, -0x3p1020};
  const auto array = [](const Values& values) {
    HostArray array(DType::f64, {std::ssize(values)});
    array.assign(values);
    return array;
  };
  Stage stage(*site);
  const View out = stage.output(array(y));
  stage.run(sparse::softmax_call(
      Operation::softmax_backward, stage.pattern(segments_of(Storage::segment_ids, Shape(7, 2))),
      {.y = stage.input(array(y)), .grad = stage.input(array(grad)), .out = out}, {}));
  EXPECT_TRUE(same_bits(stage.array(out).values(), dx))
      << ::testing::PrintToString(stage.array(out).values());
}

// The emulation fails on a stray access, and guards show a stray write on a real GPU.
TEST_P(SparseSchedules, StaysInBoundsWhateverTheGroupsHold) {
  Shape for_buckets(9000);
  std::fill_n(for_buckets.begin(), 5000, 1);
  for (const auto& [lengths, range] : {std::pair<Shape, std::int64_t>{Shape(50, 20), 1100},
                                       {Shape(50, 20), std::int64_t{1} << 31},
                                       {for_buckets, 400},
                                       {for_buckets, std::int64_t{1} << 31}}) {
    const Structure ids = shuffled(lengths);
    Stage stage(*site);
    Pattern pattern = stage.prepare(stage.pattern(ids), 0);
    Values noise(pattern.groups->size / 4);
    Random random(4);
    for (double& word : noise) word = static_cast<double>(random.between(-range / 8, range - 1));
    HostArray groups(DType::i32, {std::ssize(noise)});
    groups.assign(noise);
    pattern.groups->data = stage.input(std::move(groups)).data;
    const Arrays arrays{.x = stage.input({DType::f32, {ids.entries}}),
                        .out = stage.output({DType::f32, {ids.entries}})};
    EXPECT_NO_THROW(stage.run(sparse::softmax_call(Operation::log_softmax, pattern, arrays, {})));
  }
}

TEST_P(SparseSchedules, SpoilsOnlyTheSegmentsThatBadOffsetsTouch) {
  const SparseCase call{segments_of(Storage::segment_offsets, Shape(100, 10))};
  const SparseTrial trial(call);
  const Values sound = trial.run(*site);
  struct Fault {
    Values offsets;  // from position 50 on
    std::int64_t begin;
    std::int64_t end;
  };
  for (const Fault& fault : {Fault{{-1}, 490, 510}, Fault{{0x1p62, -0x1p63}, 490, 520},
                             Fault{{475, 475}, 470, 520}, Fault{{525, 525}, 490, 530}}) {
    Structure spoiled = call.structure;
    spoiled.offsets = spoiled.true_offsets();
    std::ranges::copy(fault.offsets, spoiled.offsets.begin() + 50);
    const Values result = trial.run(*site, spoiled);
    for (std::int64_t entry = 0; entry < spoiled.entries; ++entry) {
      const bool touched = entry >= fault.begin && entry < fault.end;
      ASSERT_TRUE(same_bits(result[entry], touched ? nan : sound[entry]))
          << "entry " << entry << " after the offset " << fault.offsets[0];
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, SparseSchedules, ::testing::Values("emulated", "gpu"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace softlight::test
