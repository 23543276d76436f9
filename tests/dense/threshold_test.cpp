// Both sides of every size at which the planner changes its mind. The sizes are found by scanning
// the planner, so they follow its tuned numbers. A real GPU runs them all; by default the emulation
// runs those of short rows and a sample of the rest.
#include <algorithm>
#include <vector>

#include "cuda/planner.hpp"
#include "dense/fixture.hpp"

namespace softlight::test {
namespace {

/// Calls on (rows, width), of which one runs through `first + step * k` up to `last`.
struct Scan {
  Form form;
  DType dtype;
  bool transposed;     // the rows are the inner axis
  std::int64_t rows;   // 0: this is the one that varies
  std::int64_t width;  // likewise
  std::int64_t first, step, last;

  [[nodiscard]] Shape shape(std::int64_t k) const {
    const std::int64_t size = first + step * k;
    return {rows == 0 ? size : rows, width == 0 ? size : width};
  }
  [[nodiscard]] Layout layout(const Shape& shape) const {
    return transposed ? test::transposed(shape) : row_major(shape);
  }
};

constexpr std::int64_t many = 1 << 14;
constexpr std::int64_t longest = 1 << 21;
constexpr std::int64_t longest_often_emulated = 4200;

// Steps of 8 keep the alignment, which would otherwise change the plan at every width.
const std::vector<Scan>& scans() {
  using enum DType;
  static const std::vector<Scan> list{
      {forms::softmax, f32, false, many, 0, 8, 8, longest},
      {forms::softmax, bf16, false, many, 0, 8, 8, longest},
      {forms::log_softmax, bf16, false, many, 0, 1, 8, longest},
      {forms::softmax_from_y, bf16, false, many, 0, 8, 8, longest},
      {forms::log_from_y, f32, false, many, 0, 3, 8, longest},
      {forms::softmax, f32, false, 1, 0, 1024, 8, longest},
      {forms::softmax, f32, true, many, 0, 2, 1, 1 << 16},
      {forms::softmax_from_y, bf16, true, many, 0, 2, 1, 1 << 16},
      {forms::softmax, bf16, false, 0, 32768, 1, 1, many},
      {forms::softmax, f32, false, 0, 151936, 1, 1, many},
      {forms::softmax, f32, true, 0, 2048, 8, 8, many},
      {forms::softmax, f16, true, 0, 100, 3, 2, many},
  };
  return list;
}

/// The planner reads no element, so the arrays need only addresses that are aligned and far apart.
cuda::Plan plan_of(const Scan& scan, std::int64_t k, const cuda::DeviceInfo& device) {
  const Shape shape = scan.shape(k);
  const DenseCall call{.form = scan.form, .shape = shape};
  std::vector roles{scan.form.from_y ? Role::y : Role::x, Role::out};
  if (scan.form.is_backward()) roles.push_back(Role::grad);
  std::map<Role, View> views;
  for (const Role role : roles) {
    void* address = reinterpret_cast<void*>((static_cast<std::uintptr_t>(role) + 1) << 44);
    views.emplace(role, View(address, scan.dtype, Dims(shape), Dims(scan.layout(shape).strides)));
  }
  return cuda::make_plan(problem_of(make_arguments(call, views)), device);
}

/// Plans that differ only in how many parts a split row has run the same code.
bool run_alike(cuda::Plan left, cuda::Plan right) {
  left.parts = std::min(left.parts, 2);
  right.parts = std::min(right.parts, 2);
  return left == right;
}

/// The first and the last step of each stretch over which the plan stays the same.
using Stretch = std::array<std::int64_t, 2>;

std::vector<Stretch> stretches_of(const Scan& scan, const cuda::DeviceInfo& device) {
  const std::int64_t end = (scan.last - scan.first) / scan.step;
  std::vector<Stretch> stretches{{0, 0}};
  cuda::Plan current = plan_of(scan, 0, device);
  const auto differs = [&](std::int64_t k) {
    return !run_alike(plan_of(scan, k, device), current);
  };
  for (std::int64_t same = 0; same < end;) {
    // Probes lie under 1% apart; a change between two of them is found by bisection.
    std::int64_t probe = std::min(end, same + 1 + same / 128);
    if (differs(probe)) {
      while (probe - same > 1) {
        const std::int64_t middle = (same + probe) / 2;
        (differs(middle) ? probe : same) = middle;
      }
      stretches.back()[1] = same;
      stretches.push_back({probe, probe});
      current = plan_of(scan, probe, device);
    }
    stretches.back()[1] = same = probe;
  }
  return stretches;
}

/// Fewer rows with the same alignment, on which the same plan is legal.
std::int64_t fewer_rows(const Scan& scan, const Shape& shape, std::int64_t most_elements) {
  const std::int64_t room = std::clamp<std::int64_t>(most_elements / shape[1], 2, 300);
  if (shape[0] <= room) return shape[0];
  return scan.transposed ? std::min(shape[0], room / 8 * 8 + 8 + shape[0] % 8) : room;
}

class Thresholds : public OnTarget {
 protected:
  void check_side(const Scan& scan, std::int64_t k) {
    const cuda::Plan plan = plan_of(scan, k, accelerator().gpu().info());
    Shape shape = scan.shape(k);
    shape[0] = fewer_rows(scan, shape, target().machine == Machine::gpu ? 1 << 16 : 1 << 12);
    const Operand operand{.layout = scan.layout(shape)};
    CudaBackend backend(accelerator(),
                        [&](const Problem&, const cuda::DeviceInfo&) { return plan; });
    check({scan.form, shape, scan.dtype, {}, operand, operand, operand}, backend);
  }
};

TEST_P(Thresholds, BothEndsOfEachPlan) {
  int index = 0;
  for (const Scan& scan : scans()) {
    const std::vector<Stretch> stretches = stretches_of(scan, accelerator().gpu().info());
    for (const auto& [first, last] : stretches) {
      if (index++ % target().turns != target().turn) continue;
      // Primes, so that the sample falls on other plans in each scan.
      if (!takes(index, scan.shape(last)[1] > longest_often_emulated ? 11 : 3)) continue;
      check_side(scan, first);
      // The end of a scan is no threshold.
      if (last != first && last != stretches.back()[1]) check_side(scan, last);
    }
  }
  RecordProperty("plans", index);
  EXPECT_GT(index, 5 * std::ssize(scans()));
}

INSTANTIATE_TEST_SUITE_P(, Thresholds, ::testing::ValuesIn(sliced_targets(4, 96)), name_of_target);

}  // namespace
}  // namespace softlight::test
