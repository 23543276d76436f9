// The staged schedule. A block's elements are one unbroken run in each array: many short rows, or
// a piece of one long row. The run moves between global and shared memory in whole packs, and the
// threads pick single elements from there, so neither width nor alignment matters.
#pragma once

#include "cuda/device/passes.cuh"

namespace softlight::cuda {

/// Single elements in shared memory.
template <Type type>
struct StagedCursor {
  static constexpr int size = size_of(type);

  SharedAddress origin;

  template <int count>
  [[nodiscard]] SOFTLIGHT_INLINE Pack<type, 1> load(int offset, bool wanted = true,
                                                    Pack<type, 1> fallback = {}) const {
    return {ptx::load(origin + offset * size, wanted, fallback.words)};
  }

  SOFTLIGHT_INLINE void store(int offset, const Pack<type, 1>& pack) const {
    ptx::store(origin + offset * size, pack.words);
  }

  SOFTLIGHT_INLINE void prefetch(int /*offset*/) const {}  // it is on the chip already
};

/// The block's run: `count` elements from `position` of its first row on.
template <Plan plan>
class StagedAccess {
 public:
  SOFTLIGHT_INLINE StagedAccess(const GlobalAccess<plan>& first_row, int position, int count)
      : first_row_(first_row), position_(position), count_(count) {}

  /// Makes `at` speak of the row that starts `elements` into the run.
  SOFTLIGHT_INLINE void go_to_row(int elements) { row_start_ = elements - position_; }

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE StagedCursor<plan.type[operand]> at(Index position) const {
    return {ptx::pin(copy<operand>() + (row_start_ + static_cast<int>(position)) * size<operand>)};
  }

  template <ops::Operand operand>
  SOFTLIGHT_INLINE void copy_in() const {
    cover<operand>([&]<int bytes>(SharedAddress copy, char* original)
                       SOFTLIGHT_LAMBDA { ptx::copy_async<bytes>(copy, original); });
  }

  SOFTLIGHT_INLINE void copy_out() const {
    cover<ops::out>([&]<int bytes>(SharedAddress copy, char* original)
                        SOFTLIGHT_LAMBDA { ptx::store(original, ptx::load<bytes>(copy)); });
  }

 private:
  template <ops::Operand operand>
  static constexpr int size = size_of(plan.type[operand]);

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE char* original() const {
    return first_row_.template start<operand>() + Index{position_} * size<operand>;
  }

  /// The copy keeps the original's offset from a pack boundary.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress copy() const {
    constexpr int buffer = SharedLayout(plan).buffer[operand];
    const unsigned skew = reinterpret_cast<unsigned long long>(original<operand>()) % pack_bytes;
    return ptx::shared_base() + buffer + skew;
  }

  /// Moves whole packs, and single elements at the two ends.
  template <ops::Operand operand, class Move>
  SOFTLIGHT_INLINE void cover(const Move& move) const {
    constexpr int sweep = plan.threads * pack_bytes;
    constexpr int capacity = plan.block_rows() * plan.tile() * size<operand>;
    const auto thread = static_cast<int>(ptx::thread_index<plan.threads>());
    const SharedAddress shared = ptx::pin(copy<operand>());
    char* global = ptx::pin(original<operand>());
    const int bytes = count_ * size<operand>;
    const int head = lesser<int>(bytes, (0U - shared) % pack_bytes);
    const int body = (bytes - head) & -pack_bytes;

    const int first = head + thread * pack_bytes;
    const SharedAddress shared_packs = ptx::pin(shared + first);
    char* global_packs = ptx::pin(global + first);
    SOFTLIGHT_UNROLL
    for (int offset = 0; offset < capacity; offset += sweep) {
      if (offset < body - thread * pack_bytes) {
        move.template operator()<pack_bytes>(shared_packs + offset, global_packs + offset);
      }
    }
    const int odd = thread * size<operand> + (thread * size<operand> < head ? 0 : body);
    if (odd < bytes) move.template operator()<size<operand>>(shared + odd, global + odd);
  }

  GlobalAccess<plan> first_row_;
  int position_;
  int count_;
  int row_start_ = 0;
};

template <Plan plan>
SOFTLIGHT_INLINE void run_staged(const ArgumentsOf<plan>& arguments) {
  constexpr unsigned cluster = plan.cluster;
  constexpr int block_rows = plan.block_rows();
  constexpr int rows_at_once = plan.rows_at_once();
  Team<plan> team;

  const auto block = static_cast<unsigned long long>(arguments.first_block) + ptx::block_index();
  const auto first_row = static_cast<Index>(block / cluster * block_rows);
  const auto rows = static_cast<int>(lesser<Index>(block_rows, arguments.rows - first_row));
  const unsigned rank = ptx::block_index() % cluster;
  const auto piece = static_cast<int>(arguments.piece);
  const int begin = static_cast<int>(rank) * piece;
  const int length = greater(0, lesser(piece, static_cast<int>(arguments.width) - begin));

  StagedAccess<plan> run({arguments, first_row}, begin, rows * length);
  constexpr bool reads_all = !plan.skips_rows() || block_rows > 1;
  // A row that has the block to itself can be left unread.
  if (reads_all || Rows<plan>(arguments, first_row).are_read()) {
    run.template copy_in<ops::source>();
    if constexpr (plan.recipe.reads_grad()) run.template copy_in<ops::grad>();
    if constexpr (plan.accumulate) run.template copy_in<ops::out>();
  }
  ptx::await_copies();
  ptx::sync_block();

  const int member = team.member();
  SideSums<plan> no_sums;
  SOFTLIGHT_UNROLL_BY(1)
  for (int row = team.row(); row < block_rows; row += rows_at_once) {
    run.go_to_row(row * length);
    const FragmentBounds bounds{begin + member, row < rows ? length - member : 0};
    run_held(team, run, Rows<plan>(arguments, first_row + row), bounds, rank == 0, no_sums);
  }

  if constexpr (plan.recipe.writes_elements()) {
    ptx::sync_block();
    run.copy_out();
  }
}

}  // namespace softlight::cuda
