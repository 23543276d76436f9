// Chooses a selection's kernel, and launches it once.
#include <bit>

#include "core/integers.hpp"
#include "cuda/fitting.hpp"
#include "cuda/multipass.hpp"
#include "families/selection/call.hpp"
#include "families/selection/device/arguments.hpp"

namespace softlight::cuda {
namespace {

using selection::Kind;

/// In the order of Kind, and then the router.
constexpr std::array headers{"sample", "sample", "topk", "gradient", "router"};
constexpr std::array classes{"SampleKernel", "TruncateKernel", "TopkKernel", "GradientKernel",
                             "RouterKernel"};
constexpr int router = 4;

struct SelectionKey {
  Plan plan;
  SelectionWork work;
  int kernel;
};

SelectionWork work_of(const SelectionCall& call) {
  const selection::Settings& settings = call.settings;
  SelectionWork work{};
  work.by_rank = work.by_k = call.kind == Kind::topk;
  work.log = settings.log;
  work.renormalizes = settings.renormalizes;
  work.wants_raw = settings.wants_raw;
  if (call.kind == Kind::topk)
    work.winner_bits = std::bit_width(static_cast<unsigned>(settings.top_k - 1));
  if (call.kind >= Kind::topk) return work;
  const Problem& rows = call.rows;
  work.by_p = rows.has(selection::row_top_p) || settings.top_p < 1;
  work.by_min_p = rows.has(selection::row_min_p) || call.numbers.min_p > 0;
  work.by_k = rows.has(selection::row_top_k) || settings.top_k > 1;
  work.by_rank = work.by_k || rows.has(selection::row_temperature) ||
                 rows.has(selection::row_top_p) || rows.has(selection::row_min_p) ||
                 settings.top_k == 1 || settings.top_p <= 0 || call.numbers.min_p > 1 ||
                 call.numbers.temperature == 0;
  return work;
}

/// The sorting networks' keys must fit in registers.
std::optional<Spread> routed_spread(const SelectionCall& call, const DeviceInfo& device,
                                    const Spread* forced) {
  const Problem& rows = call.rows;
  if (call.kind != Kind::topk || rows.real != DType::f32 || rows.width > 1 << routed_index_bits)
    return std::nullopt;
  const Fitting fitting(rows, device);
  if (call.settings.top_k > (idle_bits(fitting.work()) >= routed_index_bits ? 32 : 16))
    return std::nullopt;
  Spread spread{.vector = fitting.packing.aligned_vector};
  if (forced != nullptr) {
    if (forced->parks || forced->members > warp_size) return std::nullopt;
    return Spread{std::min(forced->vector, spread.vector), forced->members};
  }
  // Merging the members' winners costs time, so use the fewest members that keep the device busy.
  const std::int64_t packs = ceil_divide(rows.width, spread.vector);
  const std::int64_t filling = std::int64_t{device.multiprocessors} * 256;
  constexpr std::int64_t most_elements = 128;
  if (packs > most_elements * warp_size) return std::nullopt;  // a longer sum would lose digits
  while (spread.members < std::min<std::int64_t>(warp_size, packs) &&
         (spread.members < 2 || rows.width > most_elements * spread.members ||
          rows.rows < filling / spread.members)) {
    spread.members *= 2;
  }
  return spread;
}

/// The options' packs need registers too.
bool streams_options(const Problem& rows) {
  return rows.has(ops::bias) || rows.has(ops::second_bias) || rows.has(ops::mask);
}

/// A row with no cut has few exchanges, and is better parked once there are many.
int rereading_threads(const SelectionCall& call, const DeviceInfo& device) {
  const Problem& rows = call.rows;
  const bool cuts = call.settings.top_k > 1 || call.settings.top_p < 1 ||
                    rows.has(selection::row_top_k) || rows.has(selection::row_top_p);
  if (!cuts && rows.rows > device.multiprocessors) return 0;
  return rows.real == DType::f32 && !streams_options(rows) && device.shared_per_block >= 160 << 10
             ? 1024
             : 512;
}

KernelSource source_of(const Multipass& schedule, const SelectionKey& key) {
  const auto& [by_rank, by_k, by_p, by_min_p, log, renormalizes, wants_raw, winner_bits] = key.work;
  std::string text = "constexpr SelectionWork work{";
  for (const bool flag : {by_rank, by_k, by_p, by_min_p, log, renormalizes, wants_raw})
    text += flag ? "true, " : "false, ";
  text += std::to_string(winner_bits) + "};\nusing Kernel = " + classes.at(key.kernel) +
          "<plan, work>;\n";
  const std::string header = headers.at(key.kernel);
  return schedule.source("softlight_selection_" + header,
                         "families/selection/device/" + header + ".cuh", text);
}

/// The masses of a whole row must add up within 63 bits.
int mass_bits(const Problem& rows) {
  const int most = 62 - static_cast<int>(std::bit_width(static_cast<std::uint64_t>(rows.width)));
  return std::clamp(most, 23, rows.real == DType::f32 ? most_f32_mass_bits : 52);
}

}  // namespace

void run(const SelectionCall& call, Registry& registry, void* stream, const Spread* forced) {
  const SelectionWork work = work_of(call);
  const std::optional<Spread> routed = routed_spread(call, registry.device(), forced);
  Appetite appetite;
  if (!routed && call.kind != Kind::gradient) {
    appetite.own_blocks = true;
    if (streams_options(call.rows)) appetite.resident_threads /= 2;
    appetite.rereading_threads = rereading_threads(call, registry.device());
    appetite.own_bytes = [work](const Plan& plan) {
      const CutLayout layout(plan, work);
      return layout.total - layout.histograms;
    };
  }
  Multipass schedule(call.rows, registry.device(), appetite, routed ? &*routed : forced);
  schedule.set_quick_cap(false);  // it would tie scores that differ
  const SelectionKey key{schedule.plan(), work, routed ? router : static_cast<int>(call.kind)};
  const Kernel& kernel = registry.kernel(key, [&] { return source_of(schedule, key); });
  registry.report(
      [&] { return std::pair(call.describe(), (routed ? "routed " : "") + schedule.describe()); });
  SelectionArguments<HostArguments> arguments;  // not zeroed, as its axes are many
  arguments.narrow = narrow(call.numbers);
  arguments.wide = call.numbers;
  arguments.settings = call.settings;
  arguments.mass_bits = mass_bits(call.rows);
  schedule.launch(kernel, &arguments, arguments.rows, stream);
}

}  // namespace softlight::cuda
