#include "families/sparse/cpu/cuts.hpp"

#include "families/sparse/cpu/groups.hpp"
#include "families/sparse/cpu/positions.hpp"

namespace softlight::sparse {

std::span<std::int32_t> Cuts::find_starts(Span span) {
  constexpr int word = KeySteps::word;
  static_assert(step % word == 0);
  KeySteps steps{};
  if (heads_ != nullptr) {
    std::copy_n(heads_ + span.begin / word, SortedEntries::head_words(span.count), steps.differs);
    if (span.begin == 0) steps.differs[0] |= 1;
  } else {
    steps = compare_keys(executor_, keys_, span);
  }
  if (span.count < tile_entries) {
    // The caller's bytes may have bits past the end.
    const std::uint64_t end = std::uint64_t{1} << span.count % word;
    steps.differs[span.count / word] = (steps.differs[span.count / word] & (end - 1)) | end;
  }
  return std::span(starts_).first(executor_.kernels.list_heads(steps, starts_.data()));
}

void Cuts::find(std::int64_t tile) {
  const std::int64_t first = tile * step;
  const auto seen = static_cast<int>(std::min<std::int64_t>(tile_entries, keys_.entries - first));
  std::span<std::int32_t> starts = find_starts({first, seen});

  const int begin = !starts.empty() && starts[0] < leeway ? starts[0] : 0;
  int end = std::min(step, seen);
  if (const auto next = std::ranges::lower_bound(starts, end); next != starts.end()) {
    end = *next;
    starts = {starts.begin(), next + 1};
  }
  for (std::int32_t& start : starts) start -= begin;

  const int count = end - begin;
  whole_ = {starts.data(), std::max(static_cast<int>(starts.size()) - 1, 0)};
  edges_ = {{first + begin, count},
            starts.empty() ? count : starts.front(),
            starts.empty() ? count : starts.back()};
}

}  // namespace softlight::sparse
