#include "loss/executor.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>
#include <utility>

#include "cpu/backend.hpp"
#include "cuda/kernel_source.hpp"
#include "cuda/planner.hpp"
#include "families/loss/call.hpp"
#include "families/loss/rows.hpp"
#include "support/mirror.hpp"
#include "support/passes.hpp"

namespace softlight::test {
namespace {

std::size_t workspace_size_of(const Request& request, const Context& context) {
  if (const auto* loss = std::get_if<LossRequest>(&request)) {
    return loss_workspace_size(loss->loss, loss->arrays, loss->options, context);
  }
  const auto& [call, shard] = std::get<ShardRequest>(request);
  return sharded_workspace_size(call.operation, call.arrays, call.options, shard, context);
}

std::string run_publicly(const Request& request, const Context& context) {
  if (const auto* loss = std::get_if<LossRequest>(&request)) {
    run_loss(loss->loss, loss->arrays, loss->options, context);
  } else {
    const auto& [call, shard] = std::get<ShardRequest>(request);
    run_sharded(call.operation, call.arrays, call.options, shard, context);
  }
  return "the public API";
}

using Step = std::variant<Problem, ops::LossRows, SummingPass>;

/// The steps that the public API makes of a request, but even a small one sums in several turns.
class Work {
 public:
  explicit Work(const Request& request) {
    constexpr std::int64_t least_terms = 64;
    if (const auto* loss = std::get_if<LossRequest>(&request)) {
      loss_.emplace(loss->loss, loss->arrays, loss->options, least_terms);
      return;
    }
    const auto& [call, shard] = std::get<ShardRequest>(request);
    problem_ = describe(call.operation, call.arrays, call.options, &shard);
    if (SummedGradients::are_needed(problem_)) summed_.emplace(problem_, least_terms);
    simplify(problem_);
  }

  void check_classes() const {
    if (loss_) loss_->check_classes({});
  }
  [[nodiscard]] std::size_t scratch_bytes() const {
    return loss_ ? loss_->scratch_bytes() : summed_ ? summed_->scratch_bytes() : 0;
  }
  [[nodiscard]] std::vector<Step> steps(void* scratch) const {
    std::vector<Step> steps;
    const auto add = [&steps](const auto& step) { steps.emplace_back(step); };
    if (loss_) {
      loss_->for_each_step(scratch, add);
    } else if (summed_) {
      summed_->for_each_step(scratch, add);
    } else if (problem_.rows > 0) {
      add(problem_);
    }
    return steps;
  }

 private:
  std::optional<LossCall> loss_;
  std::optional<SummedGradients> summed_;
  Problem problem_;
};

void require_intact(const HostArray& scratch) {
  if (!scratch.guards_intact()) throw std::logic_error("bytes beside the workspace were written");
}

/// A read-only copy of an array, without the whole pages of what is hidden.
std::shared_ptr<std::byte> fenced_copy(const HostArray& array, const Stretches& hidden) {
  const std::size_t size = array.storage().size();
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::runtime_error("mmap failed");
  std::shared_ptr<std::byte> copy(static_cast<std::byte*>(pages),
                                  [size](std::byte* first) { munmap(first, size); });
  std::memcpy(pages, array.storage().data(), size);
  bool fenced = mprotect(pages, size, PROT_READ) == 0;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  for (const auto& [first, end] : hidden) {
    const std::size_t from = (first + page - 1) / page * page;
    const std::size_t to = end / page * page;
    if (from < to) fenced = fenced && mprotect(copy.get() + from, to - from, PROT_NONE) == 0;
  }
  if (!fenced) throw std::runtime_error("mprotect failed");
  return copy;
}

class CpuExecutor : public Executor {
 public:
  CpuExecutor(const cpu::InstructionSet* set, const Context& context)
      : set_(set), context_(context) {}

  View place(HostArray& array, const Stretches& hidden) override {
    if (hidden.empty()) return array.view();
    return array.view_in(copies_.emplace_back(fenced_copy(array, hidden)).get());
  }

  std::string run(const Request& request) override {
    const auto copies = std::exchange(copies_, {});
    if (set_ == nullptr) return run_publicly(request, context_);
    const Work work(request);
    work.check_classes();
    HostArray scratch = make_scratch(work.scratch_bytes());
    for (const Step& step : work.steps(scratch.view().data)) {
      const auto* problem = std::get_if<Problem>(&step);
      if (const auto* rows = std::get_if<ops::LossRows>(&step)) cpu::run(*rows, context_);
      if (const auto* pass = std::get_if<SummingPass>(&step)) cpu::run(*pass, context_, *set_);
      for (std::int64_t turn = 0; problem != nullptr && turn < problem->turns.size; ++turn) {
        cpu::run(one_turn(*problem, turn), context_, *set_);
      }
    }
    require_intact(scratch);
    return set_->name;
  }

 private:
  const cpu::InstructionSet* set_;
  Context context_;
  std::vector<std::shared_ptr<std::byte>> copies_;
};

class GpuExecutor : public Executor {
 public:
  GpuExecutor(Accelerator& accelerator, PlanChooser chooser)
      : accelerator_(accelerator), chooser_(std::move(chooser)), runner_(accelerator.gpu()) {}

  View place(HostArray& array, const Stretches& hidden) override {
    const Mirror& mirror = mirrors_.emplace_back(accelerator_, array);
    std::size_t from = array.first_byte();
    for (const auto& [first, end] : hidden) {
      if (first > from) admit(mirror.region(from, first));
      from = end;
    }
    admit(mirror.region(from, array.end_byte()));
    return mirror.view();
  }

  void admit(std::span<std::byte> region) override { regions_.push_back(region); }

  std::string run(const Request& request) override {
    const std::vector<Mirror> mirrors = std::exchange(mirrors_, {});
    const Accelerator::Regions regions = std::exchange(regions_, {});
    std::string route;
    if (accelerator_.is_real() && !chooser_) {
      with_workspace(workspace_size_of(request, {.device = Device::cuda()}),
                     [&](const Context& context) { route = run_publicly(request, context); });
    } else {
      route = run_steps(Work(request), regions);
    }
    for (const Mirror& mirror : mirrors) mirror.fetch();
    return route;
  }

 private:
  /// Gives `body` exactly as much as was asked for.
  template <class Body>
  void with_workspace(std::size_t size, const Body& body) {
    HostArray workspace = make_scratch(size);
    const Mirror mirror(accelerator_, workspace);
    body(Context{.device = Device::cuda(), .workspace = {mirror.view().data, size}});
    mirror.fetch();
    require_intact(workspace);
  }

  std::string run_steps(const Work& work, Accelerator::Regions regions) {
    const auto confine = [&](const Workspace& workspace) {
      regions.emplace_back(static_cast<std::byte*>(workspace.data), workspace.size);
      accelerator_.confine(regions);
    };
    std::string route;
    try {
      with_workspace(work.scratch_bytes(), [&](const Context& outer) {
        confine(outer.workspace);
        for (const Step& step : work.steps(outer.workspace.data)) {
          if (const auto* rows = std::get_if<ops::LossRows>(&step)) {
            route += "the per-row step; ";
            cuda::run(*rows, runner_.registry(), nullptr);
            continue;
          }
          const auto* summing = std::get_if<SummingPass>(&step);
          const Problem* problem = summing != nullptr ? &summing->pass : &std::get<Problem>(step);
          const std::optional<cuda::Plan> forced =
              chooser_ ? chooser_(*problem, runner_.device()) : std::nullopt;
          const cuda::Plan plan = forced ? *forced : cuda::make_plan(*problem, runner_.device());
          route += (forced ? "forced " : "planned ") + cuda::to_string(plan) + "; ";
          const auto run = [&](Scratch scratch) {
            if (summing != nullptr) return cuda::run(*summing, plan, runner_, nullptr, scratch);
            runner_.run(*problem, plan, nullptr, scratch);
          };
          with_workspace(measure_workspace(run), [&](const Context& inner) {
            confine(inner.workspace);
            run(Scratch::over(inner.workspace.data));
          });
        }
      });
    } catch (const std::exception& error) {
      throw std::runtime_error(error.what() + ("\non " + route));
    }
    return route;
  }

  Accelerator& accelerator_;
  PlanChooser chooser_;
  cuda::Runner runner_;
  std::vector<Mirror> mirrors_;
  Accelerator::Regions regions_;
};

}  // namespace

std::unique_ptr<Executor> cpu_executor(const cpu::InstructionSet* set, const Context& context) {
  return std::make_unique<CpuExecutor>(set, context);
}

std::unique_ptr<Executor> gpu_executor(Accelerator& accelerator, PlanChooser chooser) {
  return std::make_unique<GpuExecutor>(accelerator, std::move(chooser));
}

}  // namespace softlight::test
