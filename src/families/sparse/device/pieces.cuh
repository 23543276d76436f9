// The two passes of cells.cuh over filled buckets. A block takes a piece of one bucket, works on
// its cells in shared memory, and passes them on side by side. A bucket with a large segment makes
// many pieces.
#pragma once

#include "families/sparse/device/buckets.cuh"

namespace softlight::cuda::segmented {

template <Plan plan>
class Piece {
 public:
  using Rule = Cell<plan>;
  using Peaks = typename Rule::Peaks;
  static constexpr int peak_bytes = plan.peak_bytes();

  SOFTLIGHT_INLINE explicit Piece(const BucketArguments& arguments) : arguments_(arguments) {
    const OwnBuckets<plan> own(arguments);
    const auto pieces_of = [&](unsigned size) SOFTLIGHT_LAMBDA {
      return (size + (1U << arguments.piece_bits) - 1) >> arguments.piece_bits;
    };
    unsigned records = 0;
    unsigned pieces = 0;
    SOFTLIGHT_UNROLL
    for (int index = 0; index < own.count; ++index) {
      records += own.sizes[index];
      pieces += pieces_of(own.sizes[index]);
    }
    constexpr int exchange = SharedParts(plan).exchange;
    const SharedAddress found = shared_ + exchange;
    if (thread_ == 0) write(found, Range{});
    unsigned start = scan_block<plan>(records, found + pack_bytes).before;
    ptx::sync_block();
    unsigned piece = static_cast<unsigned>(block_of(arguments)) -
                     scan_block<plan>(pieces, found + pack_bytes).before;
    SOFTLIGHT_UNROLL
    for (int index = 0; index < own.count; ++index) {
      const unsigned size = own.sizes[index];
      if (piece < pieces_of(size)) {
        const unsigned share = (size - 1) / pieces_of(size) + 1;
        const unsigned end = start + lesser(size, (piece + 1) * share);
        write(found, Range{start + piece * share, end, own.first + index, 0});
      }
      start += size;
      piece -= pieces_of(size);
    }
    ptx::sync_block();
    range_ = read<Range>(found);
    range_.end = lesser(range_.end, static_cast<unsigned>(arguments.values.entries));
    first_cell_ = range_.bucket << arguments.cell_bits;
    cells_ = lesser(static_cast<int>(arguments.segments) - first_cell_, 1 << arguments.cell_bits);
  }

  /// The grid has blocks to spare, since only the GPU knows how many pieces there are.
  [[nodiscard]] SOFTLIGHT_INLINE bool is_empty() const { return range_.begin >= range_.end; }

  SOFTLIGHT_INLINE void find_peaks() const {
    clear_shared<plan>(shared_, peak_bytes << arguments_.cell_bits);
    visit([&](int cell, const Record& record) SOFTLIGHT_LAMBDA {
      const Peaks own = Rule::peaks_of({record.value, (record.cell & Record::live_bit) != 0});
      const auto seen = read<Peaks>(own_peaks(cell));
      if (Rule::exceeds(own, seen)) Rule::raise(own_peaks(cell), own, seen);
    });
    for (int cell = thread_; cell < cells_; cell += plan.threads()) {
      Rule::raise(all_peaks(cell), read<Peaks>(own_peaks(cell)), {});
    }
  }

  SOFTLIGHT_INLINE void add_terms() const {
    for (int cell = thread_; cell < cells_; cell += plan.threads()) {
      ptx::copy_async<peak_bytes>(own_peaks(cell), all_peaks(cell));
    }
    clear_shared<plan>(half(0, 0), 8 * plan.words << arguments_.cell_bits);
    ptx::await_copies();
    visit([&](int cell, const Record& record) SOFTLIGHT_LAMBDA {
      const auto term = Rule::term_of(read<Peaks>(own_peaks(cell)), record.value,
                                      arguments_.values.narrow, arguments_.fraction_bits);
      SOFTLIGHT_UNROLL
      for (int word = 0; word < plan.words; ++word) {
        add_in_halves(half(2 * word, cell), half(2 * word + 1, cell), term.lane[word]);
      }
    });
    for (int cell = thread_; cell < cells_; cell += plan.threads()) {
      SOFTLIGHT_UNROLL
      for (int word = 0; word < plan.words; ++word) {
        const Wide high = read<unsigned>(half(2 * word + 1, cell));
        const Wide digits = (high << 32) | read<unsigned>(half(2 * word, cell));
        char* const sum = arguments_.sums + (word * arguments_.cells + first_cell_ + cell) * 8;
        if (digits != 0) ptx::atomic_add(sum, digits);
      }
    }
  }

 private:
  struct Range {
    unsigned begin;
    unsigned end;
    int bucket;
    int unused;
  };

  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress own_peaks(int cell) const {
    return shared_ + cell * peak_bytes;
  }

  [[nodiscard]] SOFTLIGHT_INLINE char* all_peaks(int cell) const {
    return arguments_.peaks + Index{first_cell_ + cell} * peak_bytes;
  }

  /// Each half of a word has an array of its own, which spreads the cells over all banks.
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress half(int number, int cell) const {
    constexpr int start = SharedParts(plan).values[ops::out];
    return shared_ + start + 4 * ((number << arguments_.cell_bits) + cell);
  }

  /// Between two barriers, calls `use` with each record and its cell in the bucket.
  template <class Use>
  SOFTLIGHT_INLINE void visit(const Use& use) const {
    ptx::sync_block();
    const char* address = arguments_.records + (Index{range_.begin} + thread_) * record_bytes;
    const int count = static_cast<int>(range_.end - range_.begin);
    SOFTLIGHT_UNROLL_BY(1)
    for (int left = count - thread_; left > 0; left -= plan.tile()) {
      Record records[plan.run];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < plan.run; ++index) {
        const int step = index * plan.threads();
        records[index] = read<Record>(address + step * record_bytes, step < left);
      }
      SOFTLIGHT_UNROLL
      for (int index = 0; index < plan.run; ++index) {
        const int cell = static_cast<int>(records[index].cell & ((1U << arguments_.cell_bits) - 1));
        if (index * plan.threads() < left) use(cell, records[index]);
      }
      address += plan.tile() * record_bytes;
    }
    ptx::sync_block();
  }

  const BucketArguments& arguments_;
  int thread_ = static_cast<int>(ptx::thread_index<plan.threads()>());
  SharedAddress shared_ = ptx::pin(ptx::shared_base());
  Range range_;
  int first_cell_;
  int cells_;
};

template <Plan plan>
SOFTLIGHT_INLINE void bucket_peaks(const BucketArguments& arguments) {
  const Piece<plan> piece(arguments);
  if (!piece.is_empty()) piece.find_peaks();
}

template <Plan plan>
SOFTLIGHT_INLINE void bucket_sums(const BucketArguments& arguments) {
  const Piece<plan> piece(arguments);
  if (!piece.is_empty()) piece.add_terms();
}

}  // namespace softlight::cuda::segmented
