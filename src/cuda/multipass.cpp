#include "cuda/multipass.hpp"

#include <algorithm>
#include <bit>

#include "core/checks.hpp"
#include "cuda/fitting.hpp"
#include "cuda/kernel_source.hpp"

namespace softlight::cuda {
namespace {

constexpr int usual_block = 128;
constexpr int wide_block = 512;
constexpr int large_cluster = 8;
constexpr int most_row_threads = 4096;
/// What each block costs a multiprocessor beside its own shared memory.
constexpr int reserved_bytes = 1024;

/// Neighbouring threads take neighbouring rows.
Spread spread_columns(const Problem& problem) {
  constexpr int elements = 16;
  const int across = power_above(problem.batch[0].size, warp_size);
  return {.members = power_above(ceil_divide(problem.width, elements), wide_block / across),
          .across = across};
}

Spread spread_rows(const Fitting& fitting, const Appetite& appetite) {
  const Problem& problem = fitting.problem;
  const DeviceInfo& device = fitting.device;
  const Packing& packing = fitting.packing;
  Spread spread;
  if (packing.is_packed(problem.lead(), 1, false)) {
    // The packs at the ends of a ragged row move element by element.
    const bool is_long = problem.width >= std::int64_t{16} * packing.full_vector;
    spread.vector = is_long ? packing.full_vector : packing.aligned_vector;
  }
  const std::int64_t packs = ceil_divide(problem.width, spread.vector);
  constexpr int least_packs = 4;
  const bool streams = problem.recipe.stage == ops::Stage::finish;
  spread.members = power_above(ceil_divide(packs, least_packs), streams ? usual_block : warp_size);
  if (streams) return spread;

  int bytes = 0;
  for (const ops::Operand operand : {ops::source, ops::grad}) {
    bytes += problem.has(operand) ? spread.vector * size_of(problem.buffers[operand].dtype) : 0;
  }
  const auto thread_packs = [&] {
    return ceil_divide(packs, std::int64_t{spread.members} * spread.cluster);
  };
  const auto grow = [&] {
    const bool is_full = spread.cluster == device.max_cluster;
    (spread.members < appetite.block_threads || is_full ? spread.members : spread.cluster) *= 2;
  };
  const int most_packs = std::min(max_packs, appetite.thread_bytes / bytes);
  while (thread_packs() > most_packs && spread.members < wide_block) grow();
  const auto blocks_for_each =
      static_cast<int>(std::bit_floor<std::uint64_t>(device.multiprocessors / problem.rows));
  if (appetite.rereading_threads > 0 && spread.cluster >= large_cluster && blocks_for_each <= 2) {
    const int as_many = spread.members * spread.cluster / appetite.rereading_threads;
    const int blocks = appetite.rereads_from_cache ? std::clamp(as_many, 1, device.max_cluster)
                                                   : std::max(blocks_for_each, 1);
    return {spread.vector, appetite.rereading_threads, 1, blocks};
  }
  // With too few rows to fill the device, what counts is how soon each is done.
  const std::int64_t filling = std::int64_t{device.multiprocessors} * wide_block;
  while (thread_packs() > least_packs && spread.members < wide_block &&
         spread.members * spread.cluster < most_row_threads &&
         problem.rows <= filling / (std::int64_t{2} * spread.members * spread.cluster)) {
    grow();
  }
  spread.parks = true;
  return spread;
}

}  // namespace

Multipass::Multipass(const Problem& problem, const DeviceInfo& device, const Appetite& appetite,
                     const Spread* forced)
    : problem_(problem), device_(device) {
  const Fitting fitting(problem, device);
  const Packing& packing = fitting.packing;
  const bool is_down = packing.runs_across && !packing.runs_along && !appetite.own_blocks;
  const Spread spread = forced != nullptr ? *forced
                        : is_down         ? spread_columns(problem)
                                          : spread_rows(fitting, appetite);

  Plan& plan = plan_ = fitting.work();
  plan.vector = std::min(spread.vector, packing.full_vector);
  plan.members = static_cast<short>(std::max(spread.members, appetite.own_blocks ? warp_size : 1));
  plan.across = static_cast<short>(spread.across);
  plan.cluster = static_cast<short>(plan.summarises() ? spread.cluster : 1);
  plan.threads = static_cast<short>(
      plan.team_warps() > 1 || appetite.own_blocks ? plan.team_threads() : usual_block);
  plan.ragged = plan.vector > packing.aligned_vector;
  fitting.choose_packing(plan);

  const std::int64_t steps = ceil_divide(problem.width + head_alignment(plan) - 1, plan.step());
  constexpr int streamed_packs = 4;
  const bool is_cut = !plan.summarises() && plan.team_warps() > 1;
  parts_ = is_cut ? static_cast<int>(
                        std::clamp<std::int64_t>(ceil_divide(steps, streamed_packs), 1, 1 << 20))
                  : plan.cluster;
  const std::int64_t packs = std::max<std::int64_t>(ceil_divide(steps, parts_), 1);
  piece_ = packs * strand_step(plan);
  if (piece_ > 1 << 30)
    refuse("a row", "has " + std::to_string(problem.width) + " elements, too many for a GPU");
  groups_ = ceil_divide(problem.rows, plan.rows_at_once());

  plan.parked =
      static_cast<short>(spread.parks && plan.summarises() && packs <= max_packs ? packs : 0);
  const auto bytes = [&] { return MultipassLayout(plan).total + appetite.own_bytes(plan); };
  if (bytes() > device.shared_per_block || MultipassLayout(plan).parked_pitch == 0) plan.parked = 0;
  shared_bytes_ = bytes();
  plan.packs = static_cast<short>(plan.parked > 0                            ? 1
                                  : plan.vector == 1 || !plan.has(ops::grad) ? 4
                                                                             : 2);
  const int most_threads = appetite.resident_threads / (plan.real == Type::f32 ? 1 : 2);
  plan.min_blocks = static_cast<short>(std::max(
      1, std::min(most_threads / plan.threads,
                  (device.shared_per_block + reserved_bytes) / (shared_bytes_ + reserved_bytes))));
}

std::string Multipass::describe() const {
  const std::string text = to_string(plan_);
  return "multipass" + text.substr(text.find(' ')) + " parts=" + std::to_string(parts_);
}

KernelSource Multipass::source(const std::string& name, const std::string& header,
                               const std::string& text) const {
  return {.name = name,
          .text = "#include \"" + header +
                  "\"\nusing namespace softlight::cuda;\nconstexpr Plan plan" + to_source(plan_) +
                  ";\n" + text + "SOFTLIGHT_ENTRY(" + name +
                  ", plan.threads, Kernel::Given, Kernel::run)\n",
          .threads = plan_.threads,
          .shared_bytes = shared_bytes_,
          .cluster = plan_.cluster,
          .min_blocks = plan_.min_blocks,
          .starts_early = true};
}

void Multipass::launch(const Kernel& kernel, const void* arguments, HostArguments& rows,
                       void* stream) const {
  cuda::describe(problem_, plan_, rows);
  rows.piece = piece_;
  rows.pieces = parts_;
  rows.by_pieces = make_divider(parts_);
  launch_in_grids(kernel, groups_ * parts_, plan_.cluster, device_, arguments, rows, stream);
}

}  // namespace softlight::cuda
