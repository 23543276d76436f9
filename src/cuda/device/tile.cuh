// A block's tile of rows and positions in shared memory. Each staged operand has unbroken runs
// there (see Staging), which keep their offsets from a pack boundary and so move in whole packs.
#pragma once

#include "cuda/device/fragment.cuh"

namespace softlight::cuda {

template <Plan plan, ops::Operand operand>
struct StagedCursor : StagedLine {
  /// Draws are only compared, so any 16-bit type holds them.
  using Element =
      Pack<plan.type[operand] == Type::counter ? Type::f16 : Type{plan.type[operand]}, 1>;

  template <int count>
  [[nodiscard]] SOFTLIGHT_INLINE Element load(int offset, bool wanted = true,
                                              Element fallback = {}) const {
    // An element below this is unwanted only if its row does not exist, and then any value will do.
    constexpr int certain = plan.certain_packs() * plan.step();
    constexpr bool is_harmless = !plan.has_range() && !plan.skips_rows() && operand != ops::side &&
                                 !(plan.overwrites && plan.has_stretches());
    if (is_harmless && offset < certain) return peek(offset);
    return {ptx::load(address(offset), wanted, fallback.words)};
  }

  /// Any element of the tile can be read, whether it exists or not.
  [[nodiscard]] SOFTLIGHT_INLINE Element peek(int offset) const {
    return {ptx::load<Element::bytes>(address(offset))};
  }

  SOFTLIGHT_INLINE void store(int offset, const Element& element) const {
    ptx::store(address(offset), element.words);
  }

  SOFTLIGHT_INLINE void prefetch(int /*offset*/) const {}  // it is on the chip already
};

/// The rows of a block.
template <Plan plan>
struct RowGroup {
  SOFTLIGHT_INLINE RowGroup(const ArgumentsOf<plan>& arguments, Index group)
      : first(group * block_rows), total(arguments.rows) {
    Index end = total;
    if constexpr (plan.has_stretches()) {
      const Index stretch = divide(static_cast<IntegerOf<plan>>(group), arguments.by_tiles);
      first = stretch * arguments.stretch + (group - stretch * arguments.tiles) * block_rows;
      end = lesser(end, (stretch + 1) * arguments.stretch);
    }
    count = static_cast<int>(lesser<Index>(block_rows, end - first));
  }

  /// From `count` on, this gives a row that does not exist.
  [[nodiscard]] SOFTLIGHT_INLINE Index operator[](int row) const {
    return plan.has_stretches() && row >= count ? total : first + row;
  }

  static constexpr int block_rows = plan.block_rows();
  Index first;
  Index total;
  int count;
};

template <Plan plan>
class Tile {
 public:
  /// `length` positions from `begin` on.
  SOFTLIGHT_INLINE Tile(const ArgumentsOf<plan>& arguments, const RowGroup<plan>& group,
                        Index begin, int length, int turn = 0)
      : arguments_(arguments),
        first_row_(group.first),
        begin_(begin),
        rows_(group.count),
        length_(length),
        turn_(turn) {}

  /// Each thread of the block calls this and `store`, with its first row. Draws come last, and are
  /// made while the copies are under way.
  SOFTLIGHT_INLINE void load(const Rows<plan>& own) const {
    // A row that has the block to itself can be left unread.
    if (plan.block_rows() > 1 || own.are_read()) {
      start_loads<ops::source, ops::grad, ops::bias, ops::second_bias, ops::mask,
                  ops::class_weight>(own);
    }
    constexpr bool is_backward = plan.recipe.is_backward();
    constexpr bool for_results = plan.recipe.writes_elements();
    if constexpr (for_results && plan.accumulate) start_loads<ops::out>(own);
    if (for_results && is_backward && arguments_.accumulate_side) start_loads<ops::side>(own);
    if constexpr (for_results || is_backward) {
      if constexpr (plan.stages_draws()) {
        draw(own);
      } else {
        start_loads<ops::keep>(own);
      }
    }
    ptx::await_copies();
    ptx::sync_block();
  }

  SOFTLIGHT_INLINE void store(const Rows<plan>& own) const {
    if constexpr (plan.recipe.writes_elements()) ptx::sync_block();
    store_runs<ops::out>(own);
    store_runs<ops::side>(own);
    // The next tile must not be loaded over what is still to be stored.
    constexpr bool loads_over = plan.overwrites || plan.accumulate || plan.is_staged(ops::side);
    if constexpr (plan.turning && loads_over) ptx::sync_block();
  }

  /// Row `row` of the tile, which is `own`, from `position` on.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE StagedCursor<plan, operand> at(const GlobalAccess<plan>& own,
                                                                int row, Index position) const {
    constexpr Staging runs = plan.staging[operand];
    SharedAddress origin = shared<operand>(own, row);
    int pitch = size<operand>;
    if constexpr (runs == Staging::flat) {
      origin += row * length_ * size<operand>;
    } else if constexpr (is_in_slabs<operand>) {
      origin += slab_offset<operand>(row < rows_ ? row : 0);  // which stays within the buffer
      pitch *= static_cast<int>(arguments_.axes[0].stride[operand]);
    } else if constexpr (runs == Staging::positions) {
      origin += row * size<operand>;
      pitch = position_pitch<operand>();
    }
    return {{ptx::pin(origin + static_cast<int>(position - begin_) * pitch), pitch}};
  }

 private:
  using Address = unsigned long long;

  /// From `begin` to before `end`, in bytes from a pack boundary in each memory.
  struct Run {
    Address global;
    SharedAddress shared;
    int begin;
    int end;
  };

  template <ops::Operand operand>
  static constexpr int size = SharedLayout::staged_size(plan, operand);
  /// A draw's address is twice its number, so a pack's is 16 times that of its block of draws.
  template <ops::Operand operand>
  static constexpr int widening = plan.type[operand] == Type::counter ? 2 : 1;
  template <ops::Operand operand>
  static constexpr int run_packs = SharedLayout::run_packs(plan, operand);

  template <ops::Operand operand>
  static constexpr bool is_in_slabs =
      plan.staging[operand] == Staging::slabs || plan.staging[operand] == Staging::loose_slabs;
  static constexpr int threads = plan.threads;

  static SOFTLIGHT_INLINE int thread() { return ptx::thread_index<plan.threads>(); }
  static SOFTLIGHT_INLINE char* pointer(Address address) {
    return reinterpret_cast<char*>(address);
  }

  [[nodiscard]] SOFTLIGHT_INLINE GlobalAccess<plan> first() const {
    return {arguments_, first_row_, turn_};
  }

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE Address global(const GlobalAccess<plan>& row) const {
    return reinterpret_cast<Address>(row.template at<operand>(begin_).address(0)) *
           widening<operand>;
  }

  /// Where the run starts that holds the first position of `own`, which is row `row`.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress shared(const GlobalAccess<plan>& own,
                                                      int row) const {
    constexpr int buffer = SharedLayout(plan).buffer[operand];
    constexpr int row_pitch = SharedLayout::row_pitch(plan, operand);
    constexpr bool by_rows = plan.staging[operand] == Staging::rows;
    const auto skew = static_cast<unsigned>(global<operand>(by_rows ? own : first())) % pack_bytes;
    return ptx::shared_base() + buffer + (by_rows ? row * row_pitch : 0) + skew;
  }

  /// The row's offset from the tile's first row, in bytes.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE int slab_offset(int row) const {
    if constexpr (plan.batch_axes > 1 && plan.holds_whole_rows()) {
      const AxisArguments* batch = arguments_.axes + 1;
      const auto gap = static_cast<int>(batch[1].stride[operand] - batch[0].size);
      row += divide(row, batch[0].divider) * gap;
    }
    return row * size<operand>;
  }

  /// The length of a tile's only run.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE int run_bytes() const {
    if constexpr (plan.staging[operand] == Staging::loose_slabs) {
      const auto along = static_cast<int>(arguments_.axes[0].stride[operand]);
      const int last = slab_offset<operand>(rows_ - 1) + (length_ - 1) * along * size<operand>;
      return length_ > 0 ? last + size<operand> : 0;
    }
    return rows_ * length_ * size<operand>;
  }

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE int position_pitch() const {
    const auto stride = static_cast<unsigned>(arguments_.axes[0].stride[operand]);
    return run_packs<operand> * pack_bytes + stride * size<operand> % pack_bytes;
  }

  static SOFTLIGHT_INLINE Run run_of(Address global, SharedAddress shared, int bytes) {
    const int skew = bytes > 0 ? static_cast<int>(shared % pack_bytes) : 0;
    return {global - skew, shared - skew, skew, skew + greater(bytes, 0)};
  }

  /// A row's run. For an input, it covers only the part that is needed.
  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE Run run_of_row(const Rows<plan>& own, int row) const {
    using Integer = IntegerOf<plan>;
    constexpr bool is_cut = operand != ops::out && operand != ops::side && operand != ops::keep;
    const auto within = [&](Integer position) SOFTLIGHT_LAMBDA {
      return static_cast<int>(clamp<Integer>(position - static_cast<Integer>(begin_), 0, length_));
    };
    const int from = is_cut && plan.has_range() ? within(own.range(0).begin) : 0;
    int to = is_cut && plan.has_range() ? within(own.range(0).end) : length_;
    if (is_cut && !own.are_read()) to = 0;
    return run_of(global<operand>(own) + from * size<operand>,
                  shared<operand>(own, row) + from * size<operand>, (to - from) * size<operand>);
  }

  /// Shares `slots` slots of one run among `lanes` threads.
  template <ops::Operand operand, int slots, int lanes, class Visit>
  static SOFTLIGHT_INLINE void sweep(const Run& run, int lane, const Visit& visit) {
    if constexpr (plan.type[operand] != Type::counter) {
      SOFTLIGHT_UNROLL
      for (int first = 0; first < slots; first += lanes) visit(run, lane, first);
    } else if constexpr (slots > 0) {  // too much code to unroll
      SOFTLIGHT_UNROLL_BY(1)
      for (; lane * pack_bytes < run.end; lane += lanes) visit(run, lane, 0);
    }
  }

  /// Shares the slots of all positions' runs among the block.
  template <ops::Operand operand, int slots, class Visit>
  SOFTLIGHT_INLINE void sweep_positions(const Visit& visit) const {
    if constexpr (slots > 0) {
      const Address start = global<operand>(first());
      const SharedAddress copy = shared<operand>(first(), 0);
      const unsigned total = length_ * slots;
      SOFTLIGHT_UNROLL_BY(1)
      for (unsigned slot = thread(); slot < total; slot += threads) {
        const auto position = static_cast<int>(slot / slots);
        const Index offset = bytes_along<plan, operand>(arguments_.axes[0], position);
        const SharedAddress place = copy + position * position_pitch<operand>();
        const auto skew = static_cast<int>(place % pack_bytes);
        visit(Run{(start + offset * widening<operand>)&-Address{pack_bytes}, place - skew, skew,
                  skew + rows_ * size<operand>},
              slot % slots, 0);
      }
    }
  }

  /// Calls `packs(run, lane, first)` for at least `pack_slots` slots of each of an operand's runs,
  /// and `ends` likewise. Neighbouring threads take neighbouring slots, which are `lane` plus the
  /// constant `first`. `own` is this thread's first row.
  template <ops::Operand operand, int pack_slots, int end_slots, class Packs, class Ends>
  SOFTLIGHT_INLINE void for_each_slot(const Rows<plan>& own, const Packs& packs,
                                      const Ends& ends) const {
    constexpr Staging runs = plan.staging[operand];
    constexpr int lanes = runs == Staging::rows ? plan.members : threads;
    const auto visit = [&](const Run& run) SOFTLIGHT_LAMBDA {
      sweep<operand, pack_slots, lanes>(run, thread() % lanes, packs);
      sweep<operand, end_slots, lanes>(run, thread() % lanes, ends);
    };
    if constexpr (runs == Staging::positions) {
      sweep_positions<operand, pack_slots>(packs);
      sweep_positions<operand, end_slots>(ends);
    } else if constexpr (runs != Staging::rows) {
      visit(run_of(global<operand>(first()), shared<operand>(first(), 0), run_bytes<operand>()));
    } else if constexpr (plan.repeats == 1 && plan.across == 1) {
      if (thread() / lanes < rows_) visit(run_of_row<operand>(own, thread() / lanes));
    } else {
      SOFTLIGHT_UNROLL_BY(1)
      for (int row = thread() / lanes; row < rows_; row += threads / lanes) {
        visit(run_of_row<operand>(Rows<plan>(arguments_, first_row_ + row, turn_), row));
      }
    }
  }

  template <ops::Operand... operands>
  SOFTLIGHT_INLINE void start_loads(const Rows<plan>& own) const {
    (load_runs<operands>(own), ...);
  }

  /// A run's first pack is copied from its start, unless that might lie before the array.
  template <ops::Operand operand>
  SOFTLIGHT_INLINE void load_runs(const Rows<plan>& own) const {
    if constexpr (plan.is_staged(operand)) {
      const auto array = reinterpret_cast<Address>(arguments_.data[operand]);
      const auto whole_packs = [&](const Run& run, int lane, int first) SOFTLIGHT_LAMBDA {
        const int offset = lane * pack_bytes;
        const bool is_early = first == 0 && lane == 0 && run.global < array;
        if ((first + 1) * pack_bytes <= run.end - offset && !is_early) {
          ptx::copy_async<pack_bytes>(run.shared + offset + first * pack_bytes,
                                      pointer(run.global + offset) + first * pack_bytes);
        }
      };
      const auto ends = [&](const Run& run, int lane, int /*first*/) SOFTLIGHT_LAMBDA {
        if (lane != 0) return;
        const int last = run.end & -pack_bytes;
        const bool is_early = run.global < array;
        if (last < run.end && (last > 0 || !is_early)) {
          ptx::copy_start_async(run.shared + last, pointer(run.global + last), run.end - last);
        }
        SOFTLIGHT_UNROLL_BY(1)
        for (int byte = run.begin; is_early && byte < lesser(run.end, pack_bytes); ++byte) {
          ptx::copy_async<1>(run.shared + byte, pointer(run.global + byte));
        }
      };
      for_each_slot<operand, run_packs<operand> - 1, 1>(own, whole_packs, ends);
    }
  }

  SOFTLIGHT_INLINE void draw(const Rows<plan>& own) const {
    Generator generator(arguments_.dropout, arguments_.dropout.data != nullptr);
    const auto block = [&](const Run& run, int slot, int /*first*/) SOFTLIGHT_LAMBDA {
      const auto [word] = generator.block(run.global / pack_bytes + slot);
      ptx::store<pack_bytes>(run.shared + slot * pack_bytes,
                             {{word[0], word[1], word[2], word[3]}});
    };
    for_each_slot<ops::keep, run_packs<ops::keep>, 0>(own, block, block);
  }

  template <ops::Operand operand>
  SOFTLIGHT_INLINE void store_runs(const Rows<plan>& own) const {
    if constexpr (plan.is_staged(operand)) {
      constexpr int bytes = size<operand>;
      const auto body_of = [](const Run& run) SOFTLIGHT_LAMBDA {
        return Range<int>{(run.begin + pack_bytes - 1) & -pack_bytes, run.end & -pack_bytes};
      };
      const auto whole_packs = [&](const Run& run, int lane, int first) SOFTLIGHT_LAMBDA {
        const auto body = body_of(run);
        const int offset = body.begin + lane * pack_bytes;
        if (first * pack_bytes < body.end - offset) {
          ptx::store(pointer(run.global + offset) + first * pack_bytes,
                     ptx::load<pack_bytes>(run.shared + offset + first * pack_bytes));
        }
      };
      const auto ends = [&](const Run& run, int lane, int first) SOFTLIGHT_LAMBDA {
        const auto body = body_of(run);
        int offset = run.begin + (lane + first) * bytes;
        if (offset >= body.begin) offset += greater(body.end - body.begin, 0);
        if (offset < run.end) {
          ptx::store(pointer(run.global + offset), ptx::load<bytes>(run.shared + offset));
        }
      };
      for_each_slot<operand, run_packs<operand> - 1, 2 * pack_bytes / bytes>(own, whole_packs,
                                                                             ends);
    }
  }

  const ArgumentsOf<plan>& arguments_;
  Index first_row_;
  Index begin_;
  int rows_;
  int length_;
  int turn_;
};

/// One row's operands: in the tile if they are staged, and else in global memory.
template <Plan plan>
struct TileAccess {
  const Tile<plan>& tile;
  const Rows<plan>& own;
  int row;

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE auto at(Index position) const {
    if constexpr (plan.is_staged(operand)) {
      return tile.template at<operand>(own, row, position);
    } else {
      return own.template at<operand>(position);
    }
  }
};

}  // namespace softlight::cuda
