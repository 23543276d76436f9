#include "judge.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <random>
#include <sstream>
#include <thread>

#include "cuda/jit/compiler.hpp"
#include "cuda/jit/system_gpu.hpp"
#include "cuda/planner.hpp"

namespace softlight::tune {
namespace {

constexpr std::size_t workspace_bytes = std::size_t{1} << 26;
constexpr double noise = 0.006;  // scores this close count as equal

/// Random values from -8 to 0, which serve as scores, gradients and saved outputs alike.
char* random_array(const Stopwatch& stopwatch, bool is_bf16) {
  std::mt19937 generator(0);
  std::uniform_real_distribution<float> values(-8, 0);
  const auto bits = [&] { return std::bit_cast<std::uint32_t>(values(generator)); };
  std::vector<std::uint32_t> words(std::size_t{1} << 22);
  for (std::uint32_t& word : words)
    word = is_bf16 ? (bits() & 0xffff0000U) | (bits() >> 16) : bits();
  char* array = stopwatch.allocate(array_bytes);
  const std::size_t bytes = words.size() * sizeof(std::uint32_t);
  for (std::size_t done = 0; done < array_bytes; done += bytes) {
    stopwatch.upload(array + done, words.data(), bytes);
  }
  return array;
}

/// Fills the disk cache on every core. It forks, since NVRTC's locks would serialise threads.
void compile_all(const std::map<std::string, cuda::KernelSource>& sources) {
  const cuda::jit::Target target = cuda::jit::target_of(cuda::jit::driver().device(0));
  const unsigned workers = std::max(1U, std::thread::hardware_concurrency());
  std::cerr << "compiling " << sources.size() << " kernels\n";
  for (unsigned worker = 0; worker < workers; ++worker) {
    if (fork() != 0) continue;  // what a worker leaves undone is compiled when it is first run
    unsigned index = 0;
    for (const auto& [text, source] : sources) {
      if (index++ % workers == worker) cuda::jit::cached_cubin(source, target);
    }
    _exit(0);
  }
  while (wait(nullptr) > 0) {
  }
}

/// The worst workload weighs as much as the mean of all, so that no shape is left far behind.
double score(const std::vector<double>& shares, const std::vector<double>& best) {
  double worst = 1;
  double sum = 0;
  for (std::size_t index = 0; index < shares.size(); ++index) {
    worst = std::min(worst, shares[index] / best[index]);
    sum += shares[index] / best[index];
  }
  return worst + sum / static_cast<double>(shares.size());
}

std::string summary(const std::vector<double>& shares) {
  const auto [least, most] = std::ranges::minmax(shares);
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << least << " to " << most;
  return text.str();
}

}  // namespace

Judge::Judge(std::ostream& log) : log_(log), runner_(cuda::system_gpu(0)) {
  char* out = stopwatch_.allocate(array_bytes);
  const std::vector<float> ones(std::size_t{1} << 20, 1);
  char* device_ones = stopwatch_.allocate(ones.size() * sizeof(float));
  stopwatch_.upload(device_ones, ones.data(), ones.size() * sizeof(float));
  for (const int wide : {0, 1}) {
    memory_[wide] = {random_array(stopwatch_, wide == 0), random_array(stopwatch_, wide == 0), out,
                     device_ones};
  }
  context_.stream = stopwatch_.stream();
  context_.workspace = {stopwatch_.allocate(workspace_bytes), workspace_bytes};
  const auto copy = [&] { stopwatch_.queue_copy(out, memory_[1].source, array_bytes); };
  copy_bytes_per_microsecond_ = 2.0 * array_bytes / stopwatch_.time(copy, 16);
  std::cerr << "a copy moves " << copy_bytes_per_microsecond_ / 1e3 << " GB/s\n";
}

Memory Judge::memory(const Workload& workload) const {
  return memory_[workload.dtype == DType::f32 ? 1 : 0];
}

Judge::Plans Judge::plan(const Contest& contest, const cuda::Tuning& tuning) const {
  Plans plans;
  for (const Entrant& entrant : contest.entrants) {
    cuda::Tuning tried = tuning;
    contest.setting(tried);
    entrant(tried);
    plans.emplace_back();
    for (const Workload& workload : contest.workloads) {
      plans.back().push_back(cuda::make_plan(workload.problem(memory(workload)), device(), tried));
    }
  }
  return plans;
}

double Judge::share(const Workload& workload, const cuda::Plan& plan) {
  const auto [entry, is_new] = shares_.try_emplace(workload.name() + '\t' + to_string(plan));
  if (!is_new) return entry->second;
  const Problem problem = workload.problem(memory(workload));
  const double time =
      stopwatch_.time([&] { runner_.run(problem, plan, context_); }, workload.outer > 0 ? 32 : 4);
  entry->second = workload.bytes() / time / copy_bytes_per_microsecond_;
  log_ << entry->first << '\t' << time << '\t' << entry->second << '\n' << std::flush;
  return entry->second;
}

void Judge::settle(const std::vector<Contest>& contests, cuda::Tuning& tuning,
                   std::map<std::string, std::string>& notes) {
  std::vector<Plans> all_plans;
  std::map<std::string, cuda::KernelSource> sources;
  for (const Contest& contest : contests) {
    for (const auto& plans : all_plans.emplace_back(plan(contest, tuning))) {
      for (const cuda::Plan& one : plans)
        sources[cuda::kernel_source(one).text] = cuda::kernel_source(one);
    }
  }
  compile_all(sources);

  for (std::size_t index = 0; index < contests.size(); ++index) {
    const Contest& contest = contests[index];
    std::vector<std::vector<double>> shares;
    std::vector<double> best(contest.workloads.size());
    for (const auto& plans : all_plans[index]) {
      shares.emplace_back();
      for (std::size_t work = 0; work < plans.size(); ++work) {
        shares.back().push_back(share(contest.workloads[work], plans[work]));
        best[work] = std::max(best[work], shares.back().back());
      }
    }
    // The first entrant that is within the noise of the best wins, so a second run changes little.
    const auto score_of = [&](const auto& own) { return score(own, best); };
    const double top = score_of(std::ranges::max(shares, {}, score_of));
    const auto winner =
        std::ranges::find_if(shares, [&](const auto& own) { return score_of(own) > top - noise; });
    contest.entrants[winner - shares.begin()](tuning);
    notes[contest.name] = summary(*winner);
  }
}

}  // namespace softlight::tune
