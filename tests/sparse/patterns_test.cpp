// Coalescing, a hub, and patterns with bad contents.
#include <algorithm>
#include <cmath>
#include <map>

#include "sparse/fixture.hpp"

namespace softlight::test {
namespace {

void check_coalescing(Site& site, const Structure& structure, std::int64_t lanes, DType from,
                      DType to) {
  SCOPED_TRACE(structure.text());
  const std::int64_t axes = std::ssize(structure.sizes);
  const std::int64_t entries = structure.entries;
  Shape shape = structure.entry_shape();
  shape.push_back(lanes);
  HostArray given(from, shape);
  Values values = Random(7).normal(entries * lanes);
  for (double& value : values) value = std::round(value * 4096) / 4096;  // exact in any order
  given.assign(values);
  values = given.values();
  std::map<Shape, Values> sums;
  for (std::int64_t place = 0; place < entries * lanes; ++place) {
    sums.try_emplace(structure.key(place / lanes), lanes).first->second[place % lanes] +=
        values[place];
  }

  Stage stage(site);
  const Coalesced out{
      stage.output({structure.index_type, {axes, entries}, transposed({axes, entries})}),
      stage.output({to, {entries, lanes}}), stage.output({DType::i64, {}})};
  stage.run(sparse::coalesce_call(stage.pattern(structure, {lanes}), stage.input(given), out));
  ASSERT_EQ(stage.array(out.count).values(), Values{static_cast<double>(sums.size())});
  const Values indices = stage.array(out.indices).values();
  values = stage.array(out.values).values();
  for (std::int64_t entry = 0; const auto& [key, sum] : sums) {
    for (std::int64_t axis = 0; axis < axes; ++axis) {
      ASSERT_EQ(indices[axis * entries + entry], key[axis]) << entry;
    }
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      ASSERT_EQ(values[entry * lanes + lane], round_to(to, sum[lane])) << entry;
    }
    ++entry;
  }
}

TEST_P(Sparse, Coalesces) {
  Random random(6);
  Site& site = sites.back();
  const auto duplicated = [&](Storage storage, const Shape& sizes, std::int64_t entries) {
    return random_structure(random, storage, sizes, entries, false);
  };
  check_coalescing(site, duplicated(Storage::coo, {20, 30}, 700), 1, DType::f32, DType::f32);
  if (!takes_extras()) return;
  constexpr std::int64_t huge = std::int64_t{1} << 62;
  Structure narrow = duplicated(Storage::coo, {3000, 5000}, 40'000);
  narrow.index_type = DType::i32;
  for (const Structure& structure :
       {narrow, duplicated(Storage::coo, {huge, 3, huge, huge}, 3000),
        duplicated(Storage::coo, {1}, 3000), duplicated(Storage::coo, {}, 5),
        duplicated(Storage::coo, {4, 4}, 0), duplicated(Storage::csc, {2, 30, 20}, 900),
        random_structure(random, Storage::coo, {90, 90}, 3000)}) {
    check_coalescing(site, structure, 1, DType::f16, DType::f32);
    check_coalescing(site, structure, 18, DType::f64, DType::bf16);
  }
}

// Long f32 sums and many rescales fail on a plateau and on a ramp, where random scores pass.
TEST_P(Sparse, KeepsItsBoundsOnAHub) {
  if (is_emulated()) GTEST_SKIP() << "too large to emulate";
  constexpr std::int64_t hub = 1 << 24;
  constexpr std::int64_t before = 500'001;
  Shape lengths(1'000'001, 1);
  lengths[before] = hub;
  for (const auto& [storage, is_ramp] : {std::pair{Storage::segment_offsets, false},
                                         {Storage::segment_offsets, true},
                                         {Storage::segment_ids, false},
                                         {Storage::segment_ids, true}}) {
    const Structure structure = segments_of(storage, lengths);
    const Shape shape{structure.entries};
    Values x(structure.entries, 7);
    for (std::int64_t at = 0; at < hub; ++at) {
      x[before + at] = is_ramp ? (at + 1 - hub) * 0x1p-21 : at == 0 ? 0 : -1;
    }
    const double total =
        is_ramp ? std::expm1(-hub * 0x1p-21) / std::expm1(-0x1p-21) : 1 + (hub - 1) * std::exp(-1);
    Stage stage(sites.back());
    HostArray scores(DType::f32, shape);
    scores.assign(x);
    const View out = stage.output(std::move(scores));
    stage.run(sparse::softmax_call(Operation::softmax, stage.pattern(structure),
                                   {.x = out, .out = out}, {}));
    const Values y = stage.array(out).values();
    const double length_term = 16 + 2 * std::log(hub);
    std::int64_t wrong = 0;
    for (std::int64_t at = 0; at < structure.entries; ++at) {
      const bool in_hub = at >= before && at < before + hub;
      const double exact = in_hub ? std::exp(x[at]) / total : 1;
      const double bound = (in_hub ? length_term - 2 * x[at] : 16) * 0x1p-23;
      wrong += std::abs(y[at] - exact) <= exact * bound ? 0 : 1;
    }
    EXPECT_EQ(wrong, 0) << structure.text();
  }
}

class BadContents : public Sparse {
 protected:
  /// The CPU refuses with these words. A GPU gives NaN at `entry`, and the right result at `far`.
  void expect_caught(const SparseCase& call, const Structure& spoiled, const std::string& words,
                     std::int64_t entry, std::int64_t far) {
    SCOPED_TRACE(call.text() + ": " + words);
    const SparseTrial trial(call);
    for (Site& site : sites) {
      if (!site.is_cpu()) {
        const Values result = trial.run(site, spoiled);
        EXPECT_TRUE(std::isnan(result.at(entry))) << result.at(entry);
        EXPECT_NEAR(result.at(far), trial.run(site).at(far), 1e-5);
        continue;
      }
      try {
        trial.run(site, spoiled);
        ADD_FAILURE() << "not refused";
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::value);
        EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
      }
    }
  }
};

TEST_P(BadContents, AnIndexOutOfRange) {
  const Structure ids = segments_of(Storage::segment_ids, Shape(300, 10));
  std::vector<Shape> keys(3000);
  for (std::int64_t entry = 0; entry < 3000; ++entry) keys[entry] = {entry / 10, entry % 10};
  const Structure coo = coo_of({300, 10}, keys);
  Structure csr = coo;
  csr.storage = Storage::csr;
  Structure unbounded = ids;
  unbounded.says_segments = false;

  for (const std::int64_t bad : {std::int64_t{300}, std::int64_t{-1}, std::int64_t{1} << 40}) {
    const auto spoil = [&](const SparseCase& call, int axis) {
      Structure spoiled = call.structure;
      spoiled.positions[axis][2001] = bad;
      expect_caught(call, spoiled, " " + std::to_string(bad) + " for entry 2001", 2001, 5);
    };
    spoil({ids}, 0);
    spoil({coo, forms::softmax, 1}, 0);
    spoil({coo, forms::softmax, 0}, 1);
    if (!takes_extras()) continue;
    spoil({csr, forms::softmax, 0}, 1);
    spoil({ids, forms::log_softmax}, 0);
    spoil({ids, forms::softmax_from_y}, 0);
    spoil({.structure = ids, .prepared = true}, 0);
    spoil({.structure = coo, .form = forms::softmax_from_y, .dense_grad = true}, 1);
    spoil({.structure = coo, .form = forms::softmax_from_y, .grad_structure = coo}, 1);
    if (bad < 0) spoil({unbounded}, 0);
  }

  Structure unsorted = coo;
  unsorted.positions[0][2001] = 150;
  expect_caught({coo}, unsorted, "(150, 1) after (200, 0) at entry 2001", 2001, 5);
}

TEST_P(BadContents, OffsetsThatFallOrMissTheEntries) {
  const Structure sound = segments_of(Storage::segment_offsets, Shape(300, 10));
  const auto spoil = [&](std::size_t position, double offset, const std::string& words,
                         std::int64_t entry, std::int64_t far) {
    Structure spoiled = sound;
    spoiled.offsets = sound.true_offsets();
    spoiled.offsets[position] = offset;
    expect_caught({sound}, spoiled, words, entry, far);
  };
  spoil(200, 1985, "fall from 1990 to 1985 at position 200", 1987, 5);
  spoil(200, -0x1p40, "fall from 1990", 1995, 5);
  spoil(200, 0x1p40, "to 2010 at position 201", 1995, 5);
  spoil(0, 3, "from 3 to 3000", 1, 2995);
  spoil(0, -3, "from -3 to 3000", 1, 2995);
  spoil(300, 2995, "from 0 to 2995", 2997, 5);
  spoil(300, 3500, "from 0 to 3500", 2997, 5);
}

INSTANTIATE_TEST_SUITE_P(, BadContents, ::testing::Values("cpu", "emulated", "gpu"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace softlight::test
