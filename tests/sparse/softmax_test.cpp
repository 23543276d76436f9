// Results of sparse and segment calls against the dense reference.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "sparse/fixture.hpp"

namespace softlight::test {
namespace {

constexpr std::array all_forms{forms::softmax,    forms::softmax_from_y, forms::log_softmax,
                               forms::log_from_y, forms::softmax_from_x, forms::log_from_x,
                               forms::softmin,    forms::softmin_from_y};
constexpr std::array both_segments{Storage::segment_offsets, Storage::segment_ids};
constexpr std::int64_t huge = std::int64_t{1} << 40;

std::span<const Form> forms_for(bool all) { return std::span(all_forms).first(all ? 8 : 1); }

TEST_P(Sparse, GivesTheKnownValues) {
  Structure shifted = coo_of({3}, {{1}, {1}, {2}, {2}});
  shifted.storage = Storage::segment_ids;
  const Values y = check({.structure = shifted, .x = {1, -1, -inf, 50}});
  ASSERT_EQ(y.size(), 4U);
  EXPECT_NEAR(y[0], 0.880797, 1e-6);
  EXPECT_NEAR(y[1], 0.119203, 1e-6);
  EXPECT_EQ(Values(y.begin() + 2, y.end()), (Values{0, 1}));
  if (!takes_extras()) return;

  Structure mixed = coo_of({2}, {{1}, {0}, {1}});
  mixed.storage = Storage::segment_ids;
  EXPECT_NEAR(check({.structure = mixed, .form = forms::log_softmax, .x = {0, 5, -20}}).at(0),
              -2.0611536e-9, 2e-14);
}

TEST_P(Sparse, TakesAShapeBeyond64Bits) {
  const Structure five = coo_of(
      {huge, huge, huge},
      {{0, 0, 0}, {0, huge - 1, 0}, {0, huge - 1, 7}, {huge - 1, 0, 0}, {huge - 1, huge - 1, 7}});
  for (const std::int64_t dim : {0, 1, 2}) {
    if (dim == 0 || takes_extras()) check({.structure = five, .dim = dim});
  }
}

TEST_P(Sparse, TakesEveryAxisOfEveryLayout) {
  Random random(2);
  std::vector<SparseCase> tensors{{random_structure(random, Storage::coo, {40, 90}, 500)},
                                  {random_structure(random, Storage::csr, {40, 90}, 500)}};
  if (takes_extras()) {
    tensors.push_back({random_structure(random, Storage::csc, {40, 90}, 2500)});
    tensors.push_back(
        {.structure = random_structure(random, Storage::coo, {300}, 200), .inner = {3}});
    tensors.push_back(
        {.structure = random_structure(random, Storage::coo, {5, 6, 70}, 1500), .inner = {2, 3}});
    tensors.push_back(
        {.structure = random_structure(random, Storage::csr, {2, 3, 20, 30}, 300), .inner = {2}});
    tensors.push_back({.structure = coo_of({}, {{}}), .inner = {5}});
  }
  for (SparseCase call : tensors) {
    const std::int64_t rank = std::ssize(call.structure.sizes) + std::ssize(call.inner);
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      for (const Form& form : {forms::softmax, forms::softmax_from_y}) {
        call.form = form;
        call.dim = form.is_backward() ? axis - rank : axis;
        if (!form.is_backward() || takes_extras()) check(call);
      }
    }
  }
  if (!takes_extras()) return;
  EXPECT_EQ(check({coo_of({}, {{}})}), Values{1});
}

TEST_P(Sparse, TakesSegmentsAtEveryEdge) {
  std::vector<Shape> lists{{0, 0, 1, 0, 15, 16, 17, 0, 0, 255, 256, 257, 1, 1, 0},
                           {1024, 1024, 1, 1023, 2048, 0, 1025, 1023},
                           {896, 1023, 1, 895, 1024, 769, 128},
                           {1024},
                           {1023},
                           {1000, 3096, 5, 3000},
                           Shape(2049, 1)};
  // Segments far shorter and far longer than their tile's mean, for each size of that mean.
  for (const std::int64_t longest : {7, 25, 70}) {
    Shape& lengths = lists.emplace_back();
    for (std::int64_t at = 0; at * longest < 4200; ++at) lengths.push_back(at * 11 % longest);
  }
  for (const Storage storage : both_segments) {
    for (const Shape& lengths : lists) {
      for (const Form& form : forms_for(takes_extras())) {
        check({.structure = segments_of(storage, lengths), .form = form});
      }
    }
  }
}

TEST_P(Sparse, TakesNothing) {
  Random random(3);
  for (const Form& form : forms_for(true)) {
    for (const Storage storage : {Storage::coo, Storage::csr, Storage::csc}) {
      for (const Shape& sizes : {Shape{4, 5}, Shape{0, 2}, Shape{0, 2, 2}}) {
        for (const std::int64_t dim : {0, 1}) {
          check({random_structure(random, storage, sizes, 0), form, dim});
        }
      }
    }
    for (const Storage storage : both_segments) {
      check({segments_of(storage, {}), form});
      check({segments_of(storage, {0, 0}), form});
      check({.structure = segments_of(storage, {2, 3}), .form = form, .inner = {0}});
    }
  }
}

TEST_P(Sparse, KeepsSpecialValuesToTheirSegment) {
  // The long ones lie in several tiles, whose parts must merge without making a NaN.
  for (const std::int64_t width : {3, is_emulated() ? 301 : 2501}) {
    Values x;
    const auto add = [&](double all, double middle) {
      x.insert(x.end(), width, all);
      x.end()[-width / 2] = middle;
    };
    add(-inf, 2), add(-inf, -inf), add(1, nan), add(1, -inf), add(-inf, nan), add(0, inf);
    add(-FLT_MAX, -FLT_MAX), add(-245000, -245000), add(1e8, 1e8), add(-1, 0), add(-20, 0);
    add(0, 1.1e12), add(inf, inf), add(-200, 0), add(3, 4);
    for (const Storage storage : both_segments) {
      for (const Form& form : forms_for(takes_extras())) {
        SparseCase call{.structure = segments_of(storage, Shape(15, width)), .form = form, .x = x};
        check(call);
        if (!takes_extras() || form.forward() == Operation::softmin) continue;
        call.empty = Empty::nan;
        call.scale = 0.1;
        check(call);
        call.temperature = form.may_be_greedy() ? 0 : 1e-3;
        check(call);
      }
    }
  }
}

// The bound grows with the size of a scaled score, so it would let any value pass here.
TEST_P(Sparse, GivesAHugeScaledMaximumExactlyOne) {
  const Shape lengths{3, is_emulated() ? 301 : 2501};
  Values x(lengths[0] + lengths[1], 1);
  Values one_hot(x.size(), 0);
  for (const std::size_t place : {std::size_t{1}, x.size() / 2}) {
    x[place] = 1.1e12;
    one_hot[place] = 1;
  }
  for (const Storage storage : both_segments) {
    SparseCase call{.structure = segments_of(storage, lengths), .scale = 0.1, .x = x};
    EXPECT_EQ(check(call), one_hot);
    call.prepared = true;
    EXPECT_EQ(check(call), one_hot);
  }
}

TEST_P(Sparse, TakesAGradientOfAnotherPattern) {
  Random random(4);
  const Shape sizes{30, 70};
  SparseCase call{random_structure(random, Storage::coo, sizes, 1500), forms::softmax_from_y, -1};
  for (const Form& form : {forms::softmax_from_y, forms::log_from_y}) {
    call.form = form;
    call.grad_structure = random_structure(random, Storage::coo, sizes, 1500);
    check(call);
    call.grad_structure.reset();
    call.dense_grad = true;
    check(call);
    call.dense_grad = false;
    if (!takes_extras()) return;
    for (const Storage storage : {Storage::coo, Storage::csr, Storage::csc}) {
      for (const std::int64_t entries : {0, 3000}) {
        call.grad_structure = random_structure(random, storage, sizes, entries, false);
        check(call);
      }
    }
  }
}

Structure any_structure(Random& random, Storage storage, const Shape& sizes, bool coalesced) {
  Structure structure =
      random_structure(random, storage, sizes, random.size_up_to(6000), coalesced);
  if (std::ranges::max(sizes) < huge && random.one_in(2)) structure.index_type = DType::i32;
  if (storage == Storage::segment_ids && random.one_in(5))
    std::ranges::sort(structure.positions[0]);
  structure.stacked = random.one_in(2);
  structure.says_segments = storage != Storage::segment_ids || random.one_in(2);
  structure.step = random.pick({1, 1, 1, 2, -1});
  return structure;
}

SparseCase random_case(std::uint64_t seed) {
  Random random(seed);
  const auto storage = static_cast<Storage>(random.between(0, 4));
  Shape sizes{random.size_up_to(3000)};
  if (storage == Storage::coo) {
    sizes.resize(random.between(1, 4));
    for (auto& size : sizes)
      size = random.one_in(5) ? huge << random.between(0, 22) : random.size_up_to(200);
  } else if (storage <= Storage::csc) {
    sizes = random.pick({Shape{}, Shape{}, Shape{3}, Shape{2, 1, 2}});
    sizes.insert(sizes.end(), {random.size_up_to(300), random.size_up_to(300)});
  } else if (storage == Storage::segment_ids && random.one_in(4)) {
    sizes = {random.pick({huge, std::int64_t{1} << 20})};
  }

  SparseCase call{any_structure(random, storage, sizes, true), random.pick(all_forms)};
  call.seed = seed;
  call.inner =
      random.pick({Shape{}, Shape{}, Shape{1}, Shape{3}, Shape{8}, Shape{19}, Shape{2, 3}});
  const bool is_tensor = call.structure.is_tensor();
  if (!is_tensor) call.outer = random.pick({Shape{}, Shape{}, Shape{2}, Shape{2, 1}});
  const std::int64_t rank = std::ssize(call.outer) + std::ssize(sizes) + std::ssize(call.inner);
  call.dim = is_tensor ? random.between(0, rank - 1) : std::ssize(call.outer);
  if (random.one_in(2)) *call.dim -= rank;
  for (DType* type : {&call.source_type, &call.grad_type, &call.out_type}) {
    if (random.one_in(2)) *type = random.pick(all_dtypes);
  }
  call.scale = random.pick({1.0, 1.0, 0.3, -2.5});
  call.temperature = random.pick({1.0, 1.0, 0.2, 7.0, call.form.may_be_greedy() ? 0.0 : 1.0});
  call.prepared = random.one_in(3);
  call.strided = random.one_in(2);

  const bool is_small = std::ranges::max(sizes) < huge && count_of(sizes) < 100'000;
  if (is_tensor && call.form.is_backward() && random.one_in(2)) {
    const Storage other = sizes.size() == 2 && is_small ? static_cast<Storage>(random.between(0, 2))
                          : random.one_in(2)            ? storage
                                                        : Storage::coo;
    call.dense_grad = is_small && random.one_in(3);
    if (!call.dense_grad)
      call.grad_structure = any_structure(random, other, sizes, random.one_in(2));
  } else if (random.one_in(4)) {
    call.in_place = true;
    call.out_type = call.form.is_backward() ? call.grad_type : call.source_type;
  }
  return call;
}

class SeededSparse : public Sparse {};

// A real GPU spends its time compiling, so its cases come in slices that can run side by side.
TEST_P(SeededSparse, AgreesWithTheReference) {
  const bool is_slice = GetParam().starts_with("gpu");
  const int count = is_emulated() ? 10 * (effort() - 1) + 1 : (is_slice ? 5 : 300) * effort();
  const int first = is_slice ? count * (GetParam().back() - '0') : 0;
  for (int seed = first + 1; seed <= first + count; ++seed) check(random_case(seed));
}

INSTANTIATE_TEST_SUITE_P(, SeededSparse,
                         ::testing::Values("cpu", "emulated", "gpu_0", "gpu_1", "gpu_2", "gpu_3",
                                           "gpu_4", "gpu_5"),
                         [](const auto& info) { return info.param; });

TEST_P(Sparse, GivesTheSameBitsEveryTime) {
  Random random(5);
  const Structure tensor =
      random_structure(random, Storage::coo, {300, 4000}, is_emulated() ? 1000 : 100'000);
  const ParallelFor backwards{[](void*, std::int64_t count, ParallelFor::Body body, void* task) {
    while (count-- > 0) body(task, count, count + 1);
  }};
  const cpu::InstructionSet set = cpu::chosen_instruction_set();
  if (GetParam() == "cpu") {
    sites.clear();
    for (const int threads : {1, 2, 7}) sites.emplace_back(set, Context{.threads = threads});
    sites.emplace_back(set, Context{.threads = 5, .parallel_for = backwards});
  }
  std::vector<SparseCase> calls{{tensor, forms::softmax, 0}, {tensor, forms::softmax, 1}};
  if (takes_extras()) {
    calls.push_back({.structure = tensor, .dim = 0, .out_type = DType::f64});
    calls.push_back(
        {.structure = random_structure(random, Storage::segment_ids, {huge}, tensor.entries / 2),
         .form = forms::log_softmax,
         .inner = {2}});
    calls.push_back({.structure = tensor,
                     .form = forms::softmax_from_y,
                     .dim = 0,
                     .grad_structure = random_structure(random, Storage::coo, tensor.sizes,
                                                        tensor.entries, false)});
  }
  for (const SparseCase& call : calls) {
    const SparseTrial trial(call);
    const Values first = trial.run(sites.front());
    EXPECT_EQ(trial.judge(first), "") << call.text();
    for (Site& site : sites) EXPECT_TRUE(same_bits(trial.run(site), first)) << call.text();
  }
}

INSTANTIATE_TEST_SUITE_P(, Sparse, ::testing::Values("cpu", "emulated", "gpu"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace softlight::test
