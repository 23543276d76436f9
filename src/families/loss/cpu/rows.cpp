#include <cmath>
#include <limits>
#include <vector>

#include "core/checks.hpp"
#include "core/diagnostics.hpp"
#include "cpu/backend.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel_for.hpp"
#include "families/loss/maths/rows.hpp"
#include "families/loss/rows.hpp"

namespace softlight::cpu {
namespace {

using ops::LossRows;
using LossTerms = ops::LossTerms<double>;
using ops::RowArray;
using ops::Stored;

struct ScalarMath {
  using Real = double;
  static constexpr double largest = std::numeric_limits<double>::max();

  static double constant(double value) { return value; }
  static double infinity() { return std::numeric_limits<double>::infinity(); }
  static double nan() { return std::numeric_limits<double>::quiet_NaN(); }
  static double max(double left, double right) { return left < right ? right : left; }
  static double exp(double value, double rate) { return std::exp(value * rate); }
  static double log1p(double value) { return std::log1p(value); }
  static double reciprocal(double value) { return 1 / value; }
};

struct HostMemory {
  template <class Element>
  static Element& at(const RowArray& array, long long offset) {
    return reinterpret_cast<Element*>(array.data)[offset];
  }

  static long long read_integer(const RowArray& array, long long offset) {
    return array.type == Stored::i32 ? at<std::int32_t>(array, offset)
                                     : at<std::int64_t>(array, offset);
  }

  static double read(const RowArray& array, long long offset) {
    if (array.type == Stored::f64) return at<double>(array, offset);
    if (array.type == Stored::f32) return at<float>(array, offset);
    Vector vector{};
    mover(array).load(one(array, offset), {vector.data(), vector.size()});
    return vector[0];
  }

  static void write(const RowArray& array, long long offset, double value) {
    if (array.type == Stored::f64) {
      at<double>(array, offset) = value;
    } else if (array.type == Stored::f32) {
      at<float>(array, offset) = static_cast<float>(value);
    } else {
      Vector vector{value};
      mover(array).store({vector.data(), vector.size()}, one(array, offset));
    }
  }

 private:
  // The 16-bit types go through the kernels' conversions, which touch a whole vector.
  using Vector = std::array<double, cache_line_bytes / sizeof(double)>;

  static Mover mover(const RowArray& array) {
    return chosen_instruction_set().f64->for_dtype(static_cast<DType>(array.type));
  }
  static Region one(const RowArray& array, long long offset) {
    return {&at<std::uint16_t>(array, offset), 1, 1, 1, 1};
  }
};

/// Adds `terms(index)` up as a tree.
template <class Terms>
// NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the count
LossTerms add_up(std::int64_t begin, std::int64_t end, const Terms& terms) {
  constexpr int leaf = 8;
  if (end - begin > leaf) {
    const std::int64_t middle = begin + (end - begin) / 2;
    return add_up(begin, middle, terms) + add_up(middle, end, terms);
  }
  LossTerms sum;
  for (std::int64_t index = begin; index < end; ++index) sum = sum + terms(index);
  return sum;
}

struct Alone {
  static constexpr int size = 1;
  static int member() { return 0; }
  template <class Triple>
  static Triple sum(Triple own) {
    return own;
  }
};

LossTerms run_row(const LossRows& job, std::int64_t row) {
  const ops::LossOfRow<ScalarMath, HostMemory, Alone> loss(job, row);
  if (!job.recipe.is_backward()) return loss.forward();
  loss.backward();
  return {};
}

void add_groups(const ops::LossTotal& total, const LossTerms* sums, std::int64_t groups) {
  if (prints_plans()) print_plan("cpu", describe_total(groups), "threads=1");
  ops::store_total<ScalarMath, HostMemory>(
      total, add_up(0, groups, [sums](std::int64_t group) { return sums[group]; }));
}

/// Whether any of `count` classes is out of range and not ignored. It has no branch, and no
/// comparison that the baseline's vectors lack.
template <class Integer>
bool has_stray(const Integer* classes, std::int64_t count, std::int64_t stride,
               const LossRows& job) {
  const auto last = static_cast<std::uint64_t>(job.class_count - 1);
  const auto ignored = static_cast<std::uint64_t>(job.picks.ignore_index);
  std::uint64_t signs = 0;
  for (std::int64_t index = 0; index < count; ++index) {
    const auto given = static_cast<std::uint64_t>(std::int64_t{classes[index * stride]});
    signs |= (given | (last - given)) & ((given - ignored) | (ignored - given));
  }
  return signs >> 63 != 0;
}

/// Throws for the first bad class of the `rows` from `first` on.
void refuse_stray(const LossRows& job, std::int64_t first, std::int64_t rows) {
  const RowArray& classes = job.arrays[LossRows::classes];
  long long offsets[LossRows::array_count];
  for (std::int64_t row = first; row < first + rows; ++row) {
    job.locate(row, offsets);
    for (std::int64_t pick = 0; pick < job.picks.count; ++pick) {
      const long long given =
          HostMemory::read_integer(classes, offsets[LossRows::classes] + pick * classes.stride);
      if (given == job.picks.ignore_index || (given >= 0 && given < job.class_count)) continue;
      refuse(job.recipe.cross_entropy ? "target" : "index",
             "holds " + std::to_string(given) + " in row " + std::to_string(row) +
                 "; classes from 0 to " + std::to_string(job.class_count - 1) +
                 " are allowed, and ignore_index, " + std::to_string(job.picks.ignore_index));
    }
  }
}

}  // namespace

void run(const LossRows& job, const Context& context) {
  constexpr std::int64_t elements_as_dear_as_a_row = 64;
  constexpr std::int64_t elements_as_dear_as_a_pick = 4;
  LossTerms only_group;
  auto* sums = reinterpret_cast<LossTerms*>(job.group_sums.data);
  if (sums == nullptr && job.has_total()) sums = &only_group;
  // Without a sum, no bits depend on the groups.
  const std::int64_t groups = sums != nullptr ? count_groups(job.rows) : std::max(job.rows, 1LL);
  const std::int64_t group_rows = (job.rows - 1) / groups + 1;
  const std::int64_t cost =
      std::min(job.rows, 1LL << 40) * elements_as_dear_as_a_row +
      std::min(job.rows * job.picks.count, 1LL << 40) * elements_as_dear_as_a_pick;
  const int threads = count_threads(context, cost, groups);
  if (prints_plans())
    print_plan("cpu", softlight::to_string(job), "threads=" + std::to_string(threads));
  parallel_for(context, threads, groups, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t group = first; group < end; ++group) {
      const LossTerms sum =
          add_up(group * group_rows, std::min<std::int64_t>(job.rows, (group + 1) * group_rows),
                 [&job](std::int64_t row) { return run_row(job, row); });
      if (sums != nullptr) sums[group] = sum;
    }
  });
  if (sums != nullptr) add_groups(job.total, sums, groups);
}

void run(SummingPass step, const Context& context, const InstructionSet& set) {
  std::vector<LossTerms> sums(count_panels(step.pass, set));
  step.pass.buffers[ops::reduction].data = sums.data();
  run(step.pass, context, set);
  add_groups(step.total, sums.data(), std::ssize(sums));
}

void check_classes(const LossRows& job) {
  if (job.picks.count == 0) return;
  // A run is a row's picks, or else the fastest axis.
  const RowArray& classes = job.arrays[LossRows::classes];
  const bool along_axis = job.picks.count == 1 && job.axis_count > 0;
  const std::int64_t rows = along_axis ? job.axes[0].size : 1;
  const std::int64_t count = rows * job.picks.count;
  const std::int64_t stride = along_axis ? job.axes[0].stride[LossRows::classes] : classes.stride;
  long long offsets[LossRows::array_count];
  for (std::int64_t row = 0; row < job.rows; row += rows) {
    job.locate(row, offsets);
    const auto check = [&]<class Integer>(Integer /*type*/) {
      const Integer* first = &HostMemory::at<Integer>(classes, offsets[LossRows::classes]);
      return stride == 1 ? has_stray(first, count, 1, job) : has_stray(first, count, stride, job);
    };
    if (classes.type == Stored::i32 ? check(std::int32_t{}) : check(std::int64_t{})) {
      refuse_stray(job, row, rows);
    }
  }
}

}  // namespace softlight::cpu
