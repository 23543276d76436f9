// The scatter schedule: unsorted ids, and a table of cells that atomics fill (see cells.cuh).
#pragma once

#include "families/sparse/device/cells.cuh"

namespace softlight::cuda::segmented {

/// Atomics on one address take turns, so a block gathers those of some cells in shared memory. A
/// slot goes to the first cell that asks for it, which a hub mostly is: whatever its share of the
/// entries, about one in `hot_slots` of them all is left to reach it in global memory.
template <Plan plan>
class HotCells {
 public:
  SOFTLIGHT_INLINE explicit HotCells(const Seat<plan>& seat)
      // Two hubs that share a slot in one block part ways in the next.
      : thread_(seat.thread),
        shared_(seat.shared),
        hash_(0x9e3779b1U * (2 * ptx::block_index() + 1)) {
    constexpr int bytes = SharedParts(plan).total;
    clear_shared<plan>(shared_, bytes);
    ptx::sync_block();
  }

  /// The cell's words in shared memory, or 0 if another cell has its slot.
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress find(unsigned cell) const {
    const unsigned tag = cell + 1;
    const unsigned slot = tag * hash_ / (0x80000000U / hot_slots * 2);
    auto owner = read<unsigned>(tag_at(slot));
    if (owner == 0) owner = ptx::atomic_claim(tag_at(slot), tag);
    return owner == 0 || owner == tag ? words_at(slot) : 0;
  }

  /// Calls `pass_on(cell, words)` for each cell, once all threads are done with them.
  template <class PassOn>
  SOFTLIGHT_INLINE void flush(const PassOn& pass_on) const {
    ptx::sync_block();
    for (int slot = thread_; slot < hot_slots; slot += plan.threads()) {
      const auto tag = read<unsigned>(tag_at(slot));
      if (tag != 0) pass_on(tag - 1, words_at(slot));
    }
  }

 private:
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress tag_at(unsigned slot) const {
    constexpr int start = SharedParts(plan).keys;
    return shared_ + start + 4 * slot;
  }

  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress words_at(unsigned slot) const {
    constexpr int start = SharedParts(plan).exchange;
    return shared_ + start + 8 * plan.words * slot;
  }

  int thread_;
  SharedAddress shared_;
  unsigned hash_;
};

template <Plan plan>
class Scatter {
 public:
  using Real = RealOf<plan>;
  using Rule = Cell<plan>;
  using Peaks = typename Rule::Peaks;
  using Sum = typename Rule::Sum;
  using Brief = typename Rule::Brief;

  SOFTLIGHT_INLINE explicit Scatter(const ScatterArguments& arguments)
      : arguments_(arguments),
        numbers_(coefficients_of<Real>(arguments.values)),
        lane_(block_of(arguments), arguments.values),
        first_cell_(lane_.bundle * arguments.segments * plan.width) {}

  SOFTLIGHT_INLINE void find_peaks() const {
    char* const table = arguments_.peaks + first_cell_ * Index{sizeof(Peaks)};
    const HotCells<plan> hot(lane_);
    // Reading a cell costs less than raising it, and few elements raise theirs.
    visit<Peaks>(table, [&](const Visit& at, const Peaks& seen) SOFTLIGHT_LAMBDA {
      const Peaks own = Rule::peaks_of(Rule::input_of(at.value, at.grad, numbers_));
      if (at.cell == no_cell || !Rule::exceeds(own, seen)) return;
      if (const SharedAddress slot = hot.find(at.cell)) {
        Rule::raise(slot, own, {});
      } else {
        Rule::raise(table + at.cell * Index{sizeof(Peaks)}, own, seen);
      }
    });
    hot.flush([&](unsigned cell, SharedAddress slot) SOFTLIGHT_LAMBDA {
      Peaks peaks;
      SOFTLIGHT_UNROLL
      for (int index = 0; index < Rule::peak_count; ++index) {
        using Peak = typename Rule::Peak;
        peaks.lane[index] = read<Peak>(slot + index * unsigned{sizeof(Peak)});
      }
      Rule::raise(table + cell * Index{sizeof(Peaks)}, peaks, {});
    });
  }

  SOFTLIGHT_INLINE void add_terms() const {
    char* const table = arguments_.sums + first_cell_ * 8;
    const auto add = [&](unsigned cell, int word, Wide digits) SOFTLIGHT_LAMBDA {
      if (digits != 0) ptx::atomic_add(table + (word * arguments_.cells + cell) * 8, digits);
    };
    const HotCells<plan> hot(lane_);
    const char* const peaks_table = arguments_.peaks + first_cell_ * Index{sizeof(Peaks)};
    visit<Peaks>(peaks_table, [&](const Visit& at, const Peaks& peaks) SOFTLIGHT_LAMBDA {
      if (at.cell == no_cell) return;
      const Real value = Rule::input_of(at.value, at.grad, numbers_).value;
      const Sum term = Rule::term_of(peaks, value, numbers_, arguments_.fraction_bits);
      if (const SharedAddress slot = hot.find(at.cell)) {
        SOFTLIGHT_UNROLL
        for (int word = 0; word < plan.words; ++word) {
          add_in_halves(slot + 8 * word, slot + 8 * word + 4, term.lane[word]);
        }
      } else {
        SOFTLIGHT_UNROLL
        for (int word = 0; word < plan.words; ++word) add(at.cell, word, term.lane[word]);
      }
    });
    hot.flush([&](unsigned cell, SharedAddress slot) SOFTLIGHT_LAMBDA {
      SOFTLIGHT_UNROLL
      for (int word = 0; word < plan.words; ++word) add(cell, word, read<Wide>(slot + 8 * word));
    });
  }

  static SOFTLIGHT_INLINE void settle(const ScatterArguments& arguments) {
    const Index cell = item_of<plan>(arguments);
    if (cell >= arguments.cells) return;
    const auto peaks = read<Peaks>(arguments.peaks + cell * Index{sizeof(Peaks)});
    Sum sum;
    SOFTLIGHT_UNROLL
    for (int word = 0; word < plan.words; ++word) {
      sum.lane[word] = read<Wide>(arguments.sums + (word * arguments.cells + cell) * 8);
    }
    const auto& numbers = coefficients_of<Real>(arguments.values);
    write(arguments.finishes + cell * Index{sizeof(Brief)},
          Rule::settle(peaks, sum, numbers, arguments.fraction_bits));
  }

  SOFTLIGHT_INLINE void write_results() const {
    const char* const table = arguments_.finishes + first_cell_ * Index{sizeof(Brief)};
    Walk<plan> out = walk(ops::out);
    visit<Brief>(table, [&](const Visit& at, const Brief& brief) SOFTLIGHT_LAMBDA {
      Real result = Rule::result(brief, at.value, at.grad, numbers_);
      if (at.cell == no_cell) result = Math<Real>::nan();
      char* const address = out.next();
      if (at.wanted) ptx::store_once(address, rounded<plan.type[ops::out]>(result));
    });
  }

 private:
  static constexpr int run = plan.run;
  static constexpr unsigned no_cell = ~0U;

  struct Visit {
    bool wanted;
    unsigned cell;  // none unless it is wanted and its id is in range
    Real value;
    Real grad;
  };

  [[nodiscard]] SOFTLIGHT_INLINE Index first() const {
    return lane_.tile * (arguments_.rounds * plan.tile()) + lane_.member;
  }

  [[nodiscard]] SOFTLIGHT_INLINE Walk<plan> walk(ops::Operand operand) const {
    return {lane_.at(operand, first()), arguments_.values.entry_stride[operand]};
  }

  /// Calls `use` with each of the thread's elements, and its cell's record in `table`.
  template <class Record, class Use>
  SOFTLIGHT_INLINE void visit(const char* table, const Use& use) const {
    const int share = lane_.live ? arguments_.rounds * plan.tile() - lane_.member : 0;
    const int count = static_cast<int>(lesser<Index>(arguments_.values.entries - first(), share));
    Walk<plan> id{arguments_.ids + first() * arguments_.id_stride, arguments_.id_stride};
    Walk<plan> source = walk(ops::source);
    Walk<plan> grad = walk(ops::grad);
    SOFTLIGHT_UNROLL_BY(1)
    for (int left = count; left > 0; left -= plan.tile()) {
      Words<size_of(plan.key)> ids[run];
      Element<plan> elements[run];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < run; ++index) {
        const bool wanted = index * plan.members() < left;
        ids[index] = ptx::load_once<size_of(plan.key)>(id.next(), wanted);
        elements[index].load(source.next(), plan.has(ops::grad) ? grad.next() : nullptr, wanted);
      }
      unsigned cells[run];
      Record records[run];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < run; ++index) {
        const Index segment = widened<plan.key, Index>(ids[index]);
        const bool sound = index * plan.members() < left && within(segment, arguments_.segments);
        cells[index] = sound ? static_cast<unsigned>(segment) * plan.width + lane_.lane : no_cell;
        records[index] = read<Record>(table + cells[index] * Index{sizeof(Record)}, sound);
      }
      SOFTLIGHT_UNROLL
      for (int index = 0; index < run; ++index) {
        use({index * plan.members() < left, cells[index], elements[index].value(numbers_),
             elements[index].grad()},
            records[index]);
      }
    }
  }

  const ScatterArguments& arguments_;
  const ops::Coefficients<Real>& numbers_;
  Lane<plan> lane_;
  Index first_cell_;
};

template <Plan plan>
SOFTLIGHT_INLINE void scatter(const ScatterArguments& arguments) {
  if (arguments.phase == ScatterPhase::settle) return Scatter<plan>::settle(arguments);
  const Scatter<plan> pass(arguments);
  if (arguments.phase == ScatterPhase::peaks) return pass.find_peaks();
  if (arguments.phase == ScatterPhase::sums) return pass.add_terms();
  pass.write_results();
}

}  // namespace softlight::cuda::segmented
