// The scatter schedule: unsorted ids, and a table of cells that atomics fill (see cells.cuh).
#pragma once

#include "families/sparse/device/cells.cuh"

namespace softlight::cuda::segmented {

/// Atomics on one address are serialised, so a block gathers those of some segments in shared
/// memory. A slot goes to the first segment that asks for it, and that is usually a hub (a very
/// large segment). Whatever a hub's size, only about one in `slots` of all entries reaches it in
/// global memory. A slot holds all lanes, so that their atomics still leave together.
template <Plan plan>
class HotCells {
 public:
  SOFTLIGHT_INLINE explicit HotCells(const Seat<plan>& seat)
      // The hash differs by block, so two hubs that collide in one block do not in the next.
      : thread_(seat.thread),
        shared_(seat.shared),
        hash_(0x9e3779b1U * (2 * ptx::block_index() + 1)) {
    constexpr int bytes = SharedParts(plan).places;
    clear_shared<plan>(shared_, bytes);
    ptx::sync_block();
  }

  /// The words in shared memory of a segment's first cell, or 0 if another segment has its slot.
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress find(unsigned cell) const {
    const unsigned tag = cell + 1;
    const unsigned slot = tag * hash_ / (0x80000000U / slots * 2);
    auto owner = read<unsigned>(tag_at(slot));
    if (owner == 0) owner = ptx::atomic_claim(tag_at(slot), tag);
    return owner == 0 || owner == tag ? words_at(slot * width) : 0;
  }

  /// Calls `pass_on(cell, words)` for each cell, once all threads are done with them.
  template <class PassOn>
  SOFTLIGHT_INLINE void flush(const PassOn& pass_on) const {
    ptx::sync_block();
    for (unsigned place = thread_; place < slots * width; place += plan.threads()) {
      const auto tag = read<unsigned>(tag_at(place / width));
      if (tag != 0) pass_on(tag - 1 + place % width, words_at(place));
    }
  }

 private:
  static constexpr unsigned slots = plan.hot_slots();
  static constexpr unsigned width = plan.width;

  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress tag_at(unsigned slot) const {
    constexpr int start = SharedParts(plan).keys;
    return shared_ + start + 4 * slot;
  }

  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress words_at(unsigned place) const {
    constexpr int start = SharedParts(plan).exchange;
    return shared_ + start + 8 * plan.words * place;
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
        share_(arguments.rounds * plan.tile()),
        first_(lane_.tile * share_),
        count_(static_cast<int>(lesser<Index>(arguments.values.entries - first_, share_))) {}

  SOFTLIGHT_INLINE void find_peaks() const {
    char* const table = own_part(arguments_.peaks, sizeof(Peaks));
    const HotCells<plan> hot(lane_);
    place_entries(&hot);
    // Reading a cell costs less than raising it, and few elements raise theirs.
    visit<Peaks>(table, [&](const Visit& at, const Peaks& seen) SOFTLIGHT_LAMBDA {
      const Peaks own = Rule::peaks_of(Rule::input_of(at.value, at.grad, numbers_));
      if (!at.sound || !Rule::exceeds(own, seen)) return;
      if (at.is_hot) {
        Rule::raise(at.slot, own, {});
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
    char* tables[plan.words];
    SOFTLIGHT_UNROLL
    for (int word = 0; word < plan.words; ++word) {
      tables[word] = own_part(arguments_.sums + word * arguments_.cells * 8, 8);
    }
    const auto add = [&](unsigned cell, int word, Wide digits) SOFTLIGHT_LAMBDA {
      if (digits != 0) ptx::atomic_add(tables[word] + cell * Index{8}, digits);
    };
    const HotCells<plan> hot(lane_);
    place_entries(&hot);
    const char* const peaks_table = own_part(arguments_.peaks, sizeof(Peaks));
    visit<Peaks>(peaks_table, [&](const Visit& at, const Peaks& peaks) SOFTLIGHT_LAMBDA {
      if (!at.sound) return;
      const Real value = Rule::input_of(at.value, at.grad, numbers_).value;
      const Sum term = Rule::term_of(peaks, value, numbers_, arguments_.fraction_bits);
      if (at.is_hot) {
        SOFTLIGHT_UNROLL
        for (int word = 0; word < plan.words; ++word) {
          add_in_halves(at.slot + 8 * word, at.slot + 8 * word + 4, term.lane[word]);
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
    place_entries(nullptr);
    const char* const table = own_part(arguments_.finishes, sizeof(Brief));
    Walk<plan> out = walk(ops::out);
    visit<Brief>(table, [&](const Visit& at, const Brief& brief) SOFTLIGHT_LAMBDA {
      Real result = Rule::result(brief, at.value, at.grad, numbers_);
      if (!at.sound) result = Math<Real>::nan();
      char* const address = out.next();
      if (at.wanted) ptx::store_once(address, rounded<plan.type[ops::out]>(result));
    });
  }

 private:
  static constexpr int run = plan.run;
  static constexpr unsigned no_cell = ~0U;

  /// Where an entry's first lane goes.
  struct Place {
    unsigned cell;       // none for a bad id, and past the last entry
    SharedAddress slot;  // 0 unless its segment is hot
  };

  struct Visit {
    bool wanted;
    bool sound;  // it is wanted, and its id is in range
    bool is_hot;
    unsigned cell;
    SharedAddress slot;
    Real value;
    Real grad;
  };

  /// The part of a table that is for the block's bundle.
  [[nodiscard]] SOFTLIGHT_INLINE char* own_part(char* table, int cell_bytes) const {
    return ptx::pin(table + lane_.bundle * arguments_.segments * (plan.width * cell_bytes));
  }

  [[nodiscard]] SOFTLIGHT_INLINE Walk<plan> walk(ops::Operand operand) const {
    return {lane_.at(operand, first_ + lane_.member), arguments_.values.entry_stride[operand]};
  }

  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress place_at(int entry) const {
    constexpr int start = SharedParts(plan).places;
    return lane_.shared + start + entry * int{sizeof(Place)};
  }

  /// Works out the places of all the block's entries, once for all their lanes.
  SOFTLIGHT_INLINE void place_entries(const HotCells<plan>* hot) const {
    constexpr int at_once = 4;
    const Index stride = arguments_.id_stride;
    SOFTLIGHT_UNROLL_BY(1)
    for (int start = lane_.thread; start < share_; start += at_once * plan.threads()) {
      const char* const address = arguments_.ids + (first_ + start) * stride;
      Words<size_of(plan.key)> ids[at_once];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < at_once; ++index) {
        const int step = index * plan.threads();
        ids[index] =
            ptx::load_once<size_of(plan.key)>(address + step * stride, start + step < count_);
      }
      SOFTLIGHT_UNROLL
      for (int index = 0; index < at_once; ++index) {
        const int entry = start + index * plan.threads();
        const Index segment = widened<plan.key, Index>(ids[index]);
        Place place{no_cell, 0};
        if (entry < count_ && within(segment, arguments_.segments)) {
          place.cell = static_cast<unsigned>(segment) * plan.width;
          if (hot != nullptr) place.slot = hot->find(place.cell);
        }
        if (entry < share_) write(place_at(entry), place);
      }
    }
    ptx::sync_block();
  }

  /// Calls `use` with each of the thread's elements, and its cell's record in `table`.
  template <class Record, class Use>
  SOFTLIGHT_INLINE void visit(const char* table, const Use& use) const {
    Walk<plan> source = walk(ops::source);
    Walk<plan> grad = walk(ops::grad);
    SOFTLIGHT_UNROLL_BY(1)
    for (int start = lane_.live ? lane_.member : count_; start < count_; start += plan.tile()) {
      const int left = ptx::pin(count_ - start);
      Element<plan> elements[run];
      Place places[run];
      Record records[run];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < run; ++index) {
        const int step = index * plan.members();
        elements[index].load(source.next(), plan.has(ops::grad) ? grad.next() : nullptr,
                             step < left);
        places[index] = read<Place>(place_at(start + step));
      }
      SOFTLIGHT_UNROLL
      for (int index = 0; index < run; ++index) {
        const unsigned cell = places[index].cell;
        records[index] =
            read<Record>(table + (cell + lane_.lane) * Index{sizeof(Record)}, cell != no_cell);
      }
      SOFTLIGHT_UNROLL
      for (int index = 0; index < run; ++index) {
        const auto [cell, slot] = places[index];
        use({index * plan.members() < left, cell != no_cell, slot != 0, cell + lane_.lane,
             slot + lane_.lane * 8 * plan.words, elements[index].value(numbers_),
             elements[index].grad()},
            records[index]);
      }
    }
  }

  const ScatterArguments& arguments_;
  const ops::Coefficients<Real>& numbers_;
  Lane<plan> lane_;
  // The block's entries.
  int share_;  // unless it is the last block
  Index first_;
  int count_;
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
