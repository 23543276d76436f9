#include <cmath>
#include <limits>

#include "core/checks.hpp"
#include "core/diagnostics.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel_for.hpp"
#include "families/loss/maths/rows.hpp"
#include "families/loss/rows.hpp"

namespace softlight::cpu {
namespace {

using ops::LossRows;
using ops::LossTerms;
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

LossTerms run_row(const LossRows& job, std::int64_t row) {
  const ops::LossOfRow<ScalarMath, HostMemory> loss(job, row);
  if (!job.backward) return loss.forward();
  loss.backward();
  return {};
}

}  // namespace

void run(const LossRows& job, const Context& context) {
  constexpr std::int64_t elements_as_dear_as_a_row = 64;
  const std::int64_t groups = count_groups(job);
  const std::int64_t group_rows = (job.rows - 1) / groups + 1;
  LossTerms only_group;
  auto* sums = groups == 1 ? &only_group : reinterpret_cast<LossTerms*>(job.group_sums.data);
  const int threads =
      count_threads(context, std::min(job.rows, 1LL << 40) * elements_as_dear_as_a_row, groups);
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
  if (job.backward) return;
  LossTerms total;
  if (sums != nullptr)
    total = add_up(0, groups, [sums](std::int64_t group) { return sums[group]; });
  ops::store_total<ScalarMath, HostMemory>(job, total);
}

void check_classes(const LossRows& job) {
  const RowArray& classes = job.arrays[LossRows::classes];
  long long offsets[LossRows::array_count];
  for (std::int64_t row = 0; row < job.rows && job.picks.count > 0; ++row) {
    job.locate(row, offsets);
    for (std::int64_t pick = 0; pick < job.picks.count; ++pick) {
      const long long given =
          HostMemory::read_integer(classes, offsets[LossRows::classes] + pick * classes.stride);
      if (given == job.picks.ignore_index || (given >= 0 && given < job.class_count)) continue;
      refuse(job.is_cross_entropy ? "target" : "index",
             "holds " + std::to_string(given) + " in row " + std::to_string(row) +
                 "; classes from 0 to " + std::to_string(job.class_count - 1) +
                 " are allowed, and ignore_index, " + std::to_string(job.picks.ignore_index));
    }
  }
}

}  // namespace softlight::cpu
