// The CPU back end. It takes its working memory from the heap, so a dry run has nothing to do.
#include <string_view>

#include "core/diagnostics.hpp"
#include "cpu/settings.hpp"
#include "families/sparse/cpu/groups.hpp"
#include "families/sparse/cpu/positions.hpp"
#include "families/sparse/cpu/steps.hpp"

namespace softlight::sparse {
namespace {

/// Returns the name of the method that it used.
const char* normalise(const Executor& executor, SegmentProblem problem,
                      const std::uint64_t* heads) {
  auto& [keys, groups] = problem.segments;
  // A prepared pattern was not checked in this call, so its offsets must not be followed.
  const bool is_readable =
      groups == nullptr ||
      std::none_of(keys.coordinates, keys.coordinates + keys.count,
                   [](auto& c) { return c.kind == Coordinate::Kind::compressed; });
  std::unique_ptr<std::int64_t[]> sorted;
  if (!keys.sorted && is_readable) {
    if (never_fall(executor, keys)) {
      groups = nullptr;
    } else if (try_scatter(executor, problem)) {
      return "scatter";
    } else if (groups == nullptr) {
      sorted = std::make_unique_for_overwrite<std::int64_t[]>(SortedEntries::size(keys.entries));
      sort_entries(executor, keys, sorted.get());
      groups = sorted.get();
    }
  }
  normalise_in_order(executor, problem, heads);
  return sorted ? "sort" : groups != nullptr ? "groups" : "segments";
}

class CpuBackend : public Backend {
 public:
  CpuBackend(const Context& context, const cpu::InstructionSet& set)
      : executor_{context, set, SOFTLIGHT_KERNELS_FOR(set.name, sparse_kernels)} {}

  void check(const Keys& keys, bool rising, const char* name) override {
    heads_ = check_contents(executor_, keys, rising, name);
  }

  [[nodiscard]] std::size_t groups_size(const Keys& keys) const override {
    std::size_t size = 0;
    Scratch::measuring(size).take(SortedEntries::size(keys.entries), sizeof(std::int64_t));
    return size;
  }

  void group(const Keys& keys, void* groups, Scratch scratch) override {
    if (scratch.is_dry()) return;
    if (prints_plans()) print("sort", keys);
    sort_entries(executor_, keys, groups);
  }

  void normalise(const SegmentProblem& problem, Scratch scratch) override {
    if (scratch.is_dry()) return;
    const bool has_heads = problem.segments.keys.sorted && !heads_.empty();
    const char* way = sparse::normalise(executor_, problem, has_heads ? heads_.data() : nullptr);
    if (!prints_plans()) return;
    print(way + (", " + to_string(problem.recipe)), problem.segments.keys);
  }

  void dense(const Problem& problem, Scratch scratch) override {
    if (!scratch.is_dry()) cpu::run(problem, executor_.context, executor_.set);
  }

  void match(const MatchProblem& problem, Scratch scratch) override {
    if (scratch.is_dry()) return;
    if (prints_plans()) print("match", problem.to);
    sparse::match(executor_, problem);
  }

  void gather(const GatherProblem& problem, Scratch scratch) override {
    if (scratch.is_dry()) return;
    if (prints_plans()) print("gather", problem.to);
    sparse::gather(executor_, problem);
  }

  void distinct(const DistinctProblem& problem, Scratch scratch) override {
    if (scratch.is_dry()) return;
    if (prints_plans()) print("distinct", problem.from.keys);
    sparse::distinct(executor_, problem);
  }

 private:
  void print(const std::string& step, const Keys& keys) const {
    print_plan("cpu", "sparse " + step + ", " + std::to_string(keys.entries) + " entries",
               executor_.set.name);
  }

  Executor executor_;
  Heads heads_;  // from the last check, which spares a second pass over the keys
};

}  // namespace

std::unique_ptr<Backend> cpu_backend(const Context& context, const cpu::InstructionSet& set) {
  return std::make_unique<CpuBackend>(context, set);
}

std::unique_ptr<Backend> cpu_backend(const Context& context) {
  return cpu_backend(context, cpu::chosen_instruction_set());
}

}  // namespace softlight::sparse
