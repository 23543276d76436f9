// How a tile gets from the caller's arrays to the kernels and back. Strides and types end here:
// kernels see only dense blocks.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "cpu/kernels.hpp"
#include "cpu/plan.hpp"

namespace softlight::cpu {

struct Panel {
  std::int64_t index;
  std::int64_t rows;
  std::array<std::int64_t, ops::operand_count> offset;  ///< Of its first element, in elements.
};

/// Some positions of a panel's rows.
struct Window {
  const Panel& panel;
  std::int64_t begin;
  std::int64_t width;
};

class Access {
 public:
  Access(const Problem& problem, const Plan& plan, const Kernels& kernels, bool has_distant_cache);

  /// Joins the panels from `index` on into one: `most` of them, or all that are left on the axis.
  [[nodiscard]] Panel panel(std::int64_t index, std::int64_t most = 1) const;
  [[nodiscard]] Window window(const Panel& panel, std::int64_t tile) const;

  /// Whether the kernels can work on this operand where it lies.
  [[nodiscard]] bool is_direct(ops::Operand operand, const Panel& panel) const {
    return direct_[operand] && (along_ || (panel.rows & (kernels_.lanes - 1)) == 0);
  }

  /// Whether the kernels work in place on arrays of another type, which needs `converting` kernels.
  [[nodiscard]] bool converts() const { return converting_.reduce != nullptr; }
  [[nodiscard]] const TileKernels& converting() const { return converting_; }

  /// The array itself, in its own type, for an operand that is contiguous along the lanes.
  [[nodiscard]] Block in_place(ops::Operand operand, const Window& window) const;

  /// These give the array itself where they can, and else `buffer`.
  [[nodiscard]] Block load(ops::Operand operand, const Window& window, Block buffer) const;
  [[nodiscard]] Block place_for_results(const Window& window, Block buffer) const;
  /// As `load`, but equal lines are loaded once, and an absent operand gives a block with no data.
  [[nodiscard]] Block load_broadcast(ops::Operand operand, const Window& window,
                                     Block buffer) const;

  /// Calls `move(offset, region, block)` for each run of the first row axis in the window. The
  /// region has no data: it starts `offset` elements into the operand.
  template <class Move>
  void for_each_run(ops::Operand operand, const Window& window, Block block, Move move) const;

  [[nodiscard]] Block shifted(Block block, std::int64_t numbers) const {
    return {static_cast<std::byte*>(block.data) + numbers * real_size_, block.pitch};
  }
  /// Where `part` lies in a block that holds `window`.
  [[nodiscard]] Block part_of(Block block, const Window& window, const Window& part) const {
    return shifted(block, (part.begin - window.begin) * (along_ ? 1 : block.pitch));
  }

  /// `results` is what `place_for_results` gave; `spare` is overwritten.
  /// What is left to store must go to the next `reduce`, or to `Kernels::clear`.
  [[nodiscard]] PendingStore store_results(const Window& window, Block results, Block spare) const;
  void store_side(const Window& window, Block values, Block spare) const;

  /// Whether results go to memory past the caches. If so, a thread must end with `Kernels::fence`.
  [[nodiscard]] bool streams() const { return streams_; }
  /// Whether streaming would pay, given a kernel that keeps memory busy meanwhile.
  [[nodiscard]] bool suits_streaming() const { return suits_streaming_; }

  /// Where a per-row operand has the value of one of a panel's rows, in elements.
  [[nodiscard]] std::int64_t row_offset(ops::Operand operand, const Panel& panel,
                                        std::int64_t row) const {
    return panel.offset[operand] + row * panel_axis_.stride[operand];
  }
  [[nodiscard]] std::int64_t integer(ops::Operand operand, std::int64_t offset) const {
    const Buffer& buffer = problem_.buffers[operand];
    return buffer.dtype == DType::i32 ? static_cast<const std::int32_t*>(buffer.data)[offset]
                                      : static_cast<const std::int64_t*>(buffer.data)[offset];
  }

  /// Whether `row_mask` keeps the row.
  [[nodiscard]] bool keeps(const Panel& panel, std::int64_t row) const {
    const auto* mask = static_cast<const std::uint8_t*>(problem_.buffers[ops::row_mask].data);
    return mask == nullptr || mask[row_offset(ops::row_mask, panel, row)] != 0;
  }

  [[nodiscard]] Region row_values(ops::Operand operand, const Panel& panel) const;
  /// Load and store per-row values: `count` for each row, one to each line of the block.
  void load_row_values(ops::Operand operand, const Panel& panel, Block to, int count = 1) const;
  void store_row_values(ops::Operand operand, const Panel& panel, Block from) const;

  /// Where the next tile lies, if the array goes on with the same strides.
  [[nodiscard]] Prefetch prefetch(ops::Operand operand, const Window& window) const;

 private:
  [[nodiscard]] void* address(ops::Operand operand, std::int64_t offset) const;
  [[nodiscard]] Prefetch prefetch_pattern(ops::Operand operand) const;
  [[nodiscard]] std::int64_t lines(const Window& window) const {
    return along_ ? window.panel.rows : window.width;
  }
  [[nodiscard]] std::int64_t length(const Window& window) const {
    return along_ ? window.width : window.panel.rows;
  }
  [[nodiscard]] std::int64_t offset_in_row(ops::Operand operand, std::int64_t position) const;
  void store(ops::Operand operand, const Window& window, Block from) const;

  const Problem& problem_;
  const Plan& plan_;
  const Kernels& kernels_;
  const Axis& panel_axis_;
  int real_size_;
  bool along_;
  TileKernels converting_;
  bool suits_streaming_ = false;
  bool streams_ = false;
  int operands_ = 0;  // none from this one on is present
  std::array<bool, ops::element_operand_count> direct_{};
  std::array<Prefetch, ops::main_operand_count>
      prefetch_{};  // addresses are relative to the tile's
};

template <class Move>
void Access::for_each_run(ops::Operand operand, const Window& window, Block block,
                          Move move) const {
  const Axis& axis = plan_.row[0];
  const std::int64_t rows = window.panel.rows;
  const std::int64_t row_stride = panel_axis_.stride[operand];
  std::int64_t into_run =
      window.begin < axis.size || axis.size == 0 ? window.begin : window.begin % axis.size;
  for (std::int64_t done = 0; done < window.width; into_run = 0) {
    const Window run{window.panel, window.begin + done,
                     std::min(window.width - done, axis.size - into_run)};
    move(window.panel.offset[operand] + offset_in_row(operand, run.begin),
         along_ ? Region{nullptr, rows, row_stride, run.width, axis.stride[operand]}
                : Region{nullptr, run.width, axis.stride[operand], rows, row_stride},
         part_of(block, window, run));
    done += run.width;
  }
}

}  // namespace softlight::cpu
