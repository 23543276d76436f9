// Cuts entries in segment order into tiles, and tiles into runs. Cuts lie at fixed steps, but move
// ahead to the start of a segment if one is near: only long segments cross tiles.
#pragma once

#include <array>
#include <span>

#include "core/integers.hpp"
#include "families/sparse/cpu/executor.hpp"
#include "families/sparse/problem.hpp"

namespace softlight::sparse {

/// A tile's entries before `head_end` continue a segment of the tile before. Those from
/// `tail_begin` on start a segment that the next tile continues.
struct Edges {
  Span span{};
  int head_end = 0;
  int tail_begin = 0;

  [[nodiscard]] bool has_head() const { return head_end > 0; }
  [[nodiscard]] bool has_tail() const { return tail_begin < span.count; }
};

class Cuts {
 public:
  /// How far a cut may move.
  static constexpr int leeway = 128;
  static constexpr int step = tile_entries - leeway;

  /// The last tile may turn out to be empty.
  static std::int64_t count(std::int64_t entries) { return ceil_divide(entries, step); }

  /// `heads` has a bit for each entry that starts a segment; if it is null, the keys must tell.
  Cuts(const Executor& executor, const Keys& keys, const std::uint64_t* heads)
      : executor_(executor), keys_(keys), heads_(heads) {}

  void find(std::int64_t tile);

  [[nodiscard]] const Edges& edges() const { return edges_; }
  /// The segments that lie within the tile.
  [[nodiscard]] Runs whole() const { return whole_; }

 private:
  /// Lists where segments start in `span`; the end of all entries counts as a start.
  std::span<std::int32_t> find_starts(Span span);

  const Executor& executor_;
  const Keys& keys_;
  const std::uint64_t* heads_;
  std::array<std::int32_t, tile_entries + KeySteps::word> starts_;
  Runs whole_{};
  Edges edges_;
};

}  // namespace softlight::sparse
