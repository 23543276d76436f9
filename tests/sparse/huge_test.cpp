// Long segments, and over 2^31 and 2^32 values, on each sparse schedule.
#include <gtest/gtest.h>

#include <functional>
#include <list>

#include "cpu/settings.hpp"
#include "families/sparse/calls.hpp"
#include "families/sparse/cpu/steps.hpp"
#include "families/sparse/cuda/backend.hpp"
#include "sparse/fixture.hpp"
#include "support/repeated.hpp"

namespace softlight::test {
namespace {

// Long f32 sums fail on the plateau, many rescales on the ramp, and merges of all -inf parts on the
// lone score.
TEST_P(Sparse, TakesAPlateauARampAndALoneScore) {
  const std::int64_t width = is_emulated() ? 1001 : 151936;
  Values x(3 * width, -inf);
  for (std::int64_t at = 0; at < width; ++at) {
    x[at] = at == 0 ? 0 : -1;
    x[width + at] = static_cast<double>(at) / static_cast<double>(width);
  }
  x[2 * width + width / 2] = -3;
  const Shape lengths(3, width);
  check({.structure = segments_of(Storage::segment_offsets, lengths), .x = x});
  for (const bool prepared : {false, true}) {
    check({.structure = segments_of(Storage::segment_ids, lengths), .x = x, .prepared = prepared});
  }
}

struct Scale {
  std::string name;
  Machine machine;
  std::int64_t count;
};

/// `value_at` gives each element from its place in row-major order.
template <class ValueAt>
HostArray integers(DType dtype, const Shape& shape, const ValueAt& value_at) {
  Values values(count_of(shape));
  for (std::int64_t place = 0; place < std::ssize(values); ++place) {
    values[place] = static_cast<double>(value_at(place));
  }
  HostArray array(dtype, shape);
  array.assign(values);
  return array;
}

/// Each case is a dense softmax in disguise.
class HugeSparse : public ::testing::TestWithParam<Scale> {
 protected:
  void SetUp() override {
    try {
      // The emulation's memory is the host's, so it serves the CPU too.
      accelerator_ = machine() == Machine::gpu ? real_accelerator() : emulated_accelerator();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
    if (machine() == Machine::cpu) {
      backend_ = sparse::cpu_backend({}, cpu::chosen_instruction_set());
    } else {
      backend_ = cuda::segmented::make_backend(runner_.emplace(accelerator_->gpu()), nullptr);
    }
  }

  static Machine machine() { return GetParam().machine; }
  static std::int64_t count() { return GetParam().count; }

  /// `describe` gives the pattern under which the first `entry_axes` of `shape`, repeated along
  /// `axis`, are entries whose segments are the rows along `dim`.
  template <class Describe>
  void check(const Shape& shape, int entry_axes, int dim, int axis, const Describe& describe,
             const Form& form = forms::softmax) {
    const DenseCall call{
        .form = form, .shape = shape, .dtype = DType::bf16, .options = {.dim = dim}};
    const HostArrays small = make_arrays(call);
    const std::int64_t repeats = repeats_beyond(count(), shape, axis == dim);
    Shape values(shape.begin() + entry_axes, shape.end());
    values.insert(values.begin(), count_of(shape) / count_of(values) * repeats);

    const std::string lack = lack_of_memory_in([&] {
      const Pattern pattern = describe(repeats);
      const Repeated& x = repeat(small.at(Role::x), axis, repeats);
      const Repeated& out = form.is_backward() ? repeat(small.at(Role::grad), axis, repeats) : x;
      Arrays arrays{.x = x.view_as(values), .out = out.view_as(values)};
      if (form.is_backward()) arrays.grad = arrays.out;
      const sparse::SparseCall softmax = sparse::softmax_call(form.operation, pattern, arrays, {});
      with_workspace(sparse::measure(softmax, *backend_),
                     [&](const Context& context) { sparse::execute(softmax, *backend_, context); });
      const double share = axis == dim ? 1 / static_cast<double>(repeats) : 1;
      EXPECT_EQ(out.judge(expected_of(call, small).at(Role::out), share), "") << text_of(call);
    });
    arrays_.clear();
    if (!lack.empty()) GTEST_SKIP() << lack;
  }

  const Repeated& repeat(HostArray pattern, int axis, std::int64_t repeats) {
    return arrays_.emplace_back(*accelerator_, std::move(pattern), axis, repeats);
  }

  Pattern even_offsets(std::int64_t segments, std::int64_t length) {
    const auto offset = [&](std::int64_t segment) { return segment * length; };
    return Pattern::segment_offsets(
        repeat(integers(DType::i64, {segments + 1}, offset), 0, 1).view());
  }

  Pattern cycling_ids(std::int64_t segments, std::int64_t cycles) {
    const auto id = [&](std::int64_t place) { return segments - 1 - place; };
    return Pattern::segment_ids(repeat(integers(DType::i32, {segments}, id), 0, cycles).view(),
                                segments);
  }

  Pattern prepared(const Pattern& pattern) {
    const PreparedSizes sizes = sparse::prepared_sizes(pattern, 0, *backend_);
    const auto words = static_cast<std::int64_t>(sizes.memory / 8 + 1);
    void* memory = repeat({DType::f64, {1}}, 0, words).view().data;
    Pattern result;
    with_workspace(sizes.workspace, [&](const Context& context) {
      result = sparse::prepare(pattern, 0, memory, sizes.memory, *backend_, context);
    });
    return result;
  }

 private:
  template <class Body>
  void with_workspace(std::size_t size, const Body& body) {
    if (machine() == Machine::cpu) return body(Context{});
    const Accelerator::Memory workspace = accelerator_->allocate(size + 1);
    Accelerator::Regions regions{{workspace.get(), size}};
    for (const Repeated& array : arrays_) regions.push_back(array.region());
    accelerator_->confine(regions);
    body(Context{.device = Device::cuda(), .workspace = {workspace.get(), size}});
    std::byte first{};
    accelerator_->copy(&first, workspace.get(), 1);  // waits for the kernels
  }

  std::unique_ptr<Accelerator> accelerator_;
  std::optional<cuda::Runner> runner_;
  std::unique_ptr<sparse::Backend> backend_;
  std::list<Repeated> arrays_;
};

TEST_P(HugeSparse, SegmentsByOffsets) {
  check({3, 5001}, 2, 1, 0, [&](std::int64_t repeats) { return even_offsets(3 * repeats, 5001); });
  check({4104}, 1, 0, 0, [&](std::int64_t repeats) { return even_offsets(1, 4104 * repeats); });
}

TEST_P(HugeSparse, FewerEntriesOfManyLanes) {
  check({3, 301, 24}, 2, 1, 0,
        [&](std::int64_t repeats) { return even_offsets(3 * repeats, 301); });
  const auto ids = [&](std::int64_t repeats) { return cycling_ids(343, 2 * repeats); };
  check({2, 343, 24}, 2, 0, 0, ids);
  check({2, 343, 24}, 2, 0, 0, [&](std::int64_t repeats) { return prepared(ids(repeats)); });
}

/// With an index or a gradient for each value, these need up to 44 GB.
class HugeIndices : public HugeSparse {};

TEST_P(HugeIndices, ScatteredIds) {
  check({2, 8201}, 2, 0, 0, [&](std::int64_t repeats) { return cycling_ids(8201, 2 * repeats); });
}

TEST_P(HugeIndices, GradientsByOffsetsAndByIds) {
  const auto offsets = [&](std::int64_t repeats) { return even_offsets(3 * repeats, 5001); };
  check({3, 5001}, 2, 1, 0, offsets, forms::softmax_from_x);
  const auto ids = [&](std::int64_t repeats) { return cycling_ids(343, 2 * repeats); };
  check({2, 343, 24}, 2, 0, 0, ids, forms::softmax_from_x);
}

TEST_P(HugeIndices, SortedCoordinates) {
  constexpr std::int64_t rows = 513;
  check({rows, 8}, 2, 1, 1, [&](std::int64_t repeats) {
    const std::int64_t width = 8 * repeats;
    const std::identity place;
    const Repeated& row = repeat(integers(DType::i32, {rows, 1}, place), 1, width);
    const Repeated& column = repeat(integers(DType::i32, {width}, place), 0, rows);
    return Pattern::coo(std::vector<ConstView>{row.view_as({rows * width}), column.view()},
                        {rows, width}, true);
  });
}

/// This needs 61 GB, so 2^32 entries would not fit.
class HugeSort : public HugeSparse {};

TEST_P(HugeSort, PreparedIds) {
  check({2, 8201}, 2, 0, 0,
        [&](std::int64_t repeats) { return prepared(cycling_ids(8201, 2 * repeats)); });
}

/// A few repeats on the CPU keep this file honest on machines with no GPU.
std::vector<Scale> scales(std::initializer_list<int> powers, bool fits_the_host) {
  std::vector<Scale> found{{"cpu_small", Machine::cpu, 20000}};
  if (effort() > 1) found.push_back({"emulated_small", Machine::emulation, 20000});
  for (const Target& target : huge_targets()) {
    for (const int power : powers) {
      if (target.machine == Machine::cpu && !fits_the_host) continue;
      found.push_back(
          {target.name + "_2_to_" + std::to_string(power), target.machine, 1LL << power});
    }
  }
  return found;
}

constexpr auto scale_name = [](const auto& info) { return info.param.name; };
INSTANTIATE_TEST_SUITE_P(, HugeSparse, ::testing::ValuesIn(scales({31, 32}, true)), scale_name);
INSTANTIATE_TEST_SUITE_P(, HugeIndices, ::testing::ValuesIn(scales({31, 32}, false)), scale_name);
INSTANTIATE_TEST_SUITE_P(, HugeSort, ::testing::ValuesIn(scales({31}, false)), scale_name);

}  // namespace
}  // namespace softlight::test
