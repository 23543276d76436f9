#include "families/sparse/cuda/backend.hpp"

#include "cuda/backend.hpp"
#include "cuda/planner.hpp"
#include "families/sparse/cuda/lookup.hpp"
#include "families/sparse/cuda/scatter.hpp"
#include "families/sparse/cuda/segments.hpp"
#include "families/sparse/cuda/sort.hpp"

namespace softlight::cuda::segmented {
namespace {

void run_unsorted(const Launcher& launcher, sparse::SegmentProblem problem, Scratch scratch) {
  if (suits_scatter(problem)) return run_scatter(launcher, problem, scratch);
  const Keys& keys = problem.segments.keys;
  void* const groups = scratch.take(GroupLayout(keys).size);
  run_sort(launcher, keys, groups, scratch);
  problem.segments.groups = groups;
  run_segments(launcher, problem, scratch);
}

class GpuBackend final : public sparse::Backend {
 public:
  GpuBackend(Runner& runner, void* stream, const Tuning& tuning)
      : runner_(runner), launcher_{runner.registry(), stream, tuning} {}

  [[nodiscard]] std::size_t groups_size(const Keys& keys) const override {
    return GroupLayout(keys).size + prepared_ids_size(launcher_, keys);
  }

  void group(const Keys& keys, void* groups, Scratch scratch) override {
    run_sort(launcher_, keys, groups, scratch);
    if (!scratch.is_dry()) prepare_ids(launcher_, keys, groups);
  }

  void normalise(const sparse::SegmentProblem& problem, Scratch scratch) override {
    const auto& [keys, groups] = problem.segments;
    if (groups != nullptr ? !scatter_beats_groups(launcher_, problem) : keys.sorted) {
      return run_segments(launcher_, problem, scratch);
    }
    if (!keys.maybe_sorted ||
        keys.entries * problem.values.lane_count < launcher_.tuning.checked_elements) {
      return run_unsorted(launcher_, problem, scratch);
    }
    // The host must not wait to learn the order, so it queues both ways, and the GPU skips one.
    const char* const order = check_order(launcher_, keys, scratch);
    sparse::SegmentProblem sorted = problem;
    sorted.segments.groups = nullptr;
    run_segments(launcher_.only_if(order, Order::sorted), sorted, scratch);
    run_unsorted(launcher_.only_if(order, Order::unsorted), problem, scratch);
  }

  void dense(const Problem& problem, Scratch scratch) override {
    runner_.run(problem, make_plan(problem, runner_.device()), launcher_.stream, scratch);
  }

  void match(const sparse::MatchProblem& problem, Scratch scratch) override {
    run_match(launcher_, problem, scratch);
  }

  void gather(const sparse::GatherProblem& problem, Scratch scratch) override {
    if (!scratch.is_dry()) run_gather(launcher_, problem);
  }

  void distinct(const sparse::DistinctProblem& problem, Scratch scratch) override {
    run_distinct(launcher_, problem, scratch);
  }

 private:
  Runner& runner_;
  Launcher launcher_;
};

}  // namespace

std::unique_ptr<sparse::Backend> make_backend(Runner& runner, void* stream, const Tuning& tuning) {
  return std::make_unique<GpuBackend>(runner, stream, tuning);
}

}  // namespace softlight::cuda::segmented

namespace softlight::sparse {

std::unique_ptr<Backend> cuda_backend(const Context& context) {
  return cuda::segmented::make_backend(cuda::runner_for(context), context.stream);
}

}  // namespace softlight::sparse
