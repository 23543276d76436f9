// The multipass schedule, for families whose maths takes several passes over a row. A thread goes
// over its packs as often as it likes. The plan says whether they are parked in shared memory,
// or read again.
#pragma once

#include "cuda/device/exchange.cuh"
#include "cuda/device/inputs.cuh"
#include "cuda/device/team.cuh"

namespace softlight::cuda {

/// Which row a thread works on, and which of the row's blocks it is in.
template <Plan plan>
struct Seat {
  SOFTLIGHT_INLINE explicit Seat(const ArgumentsOf<plan>& arguments) {
    constexpr int rows_at_once = plan.rows_at_once();
    const Index block = arguments.first_block + ptx::block_index();
    group = plan.summarises() ? block / plan.cluster : divide(block, arguments.by_pieces);
    part = static_cast<int>(block - group * (plan.summarises() ? plan.cluster : arguments.pieces));
    row = group * rows_at_once + Team<plan>::row();
  }

  /// True for one thread of each row.
  [[nodiscard]] SOFTLIGHT_INLINE bool leads() const {
    return part == 0 && Team<plan>::member() == 0;
  }

  Index group;
  Index row;
  int part;
};

/// Makes the plan by which `decode` takes the scores of `operand`.
constexpr Plan reading(Plan plan, ops::Operand operand, bool scaled, bool capped) {
  plan.type[ops::source] = plan.type[operand];
  plan.scaled = scaled;
  plan.capped = capped;
  return plan;
}

/// The per-row numbers that `decode` needs.
template <class Real>
struct Curve {
  Real gain;
  Real softcap;

  [[nodiscard]] SOFTLIGHT_INLINE const Curve& numbers(int /*lane*/) const { return *this; }
  [[nodiscard]] SOFTLIGHT_INLINE const Curve& extras() const { return *this; }
};

/// One thread's packs. Offsets count positions from its first.
template <Plan plan>
class RowPasses {
 public:
  using Real = RealOf<plan>;
  using Raw = RawPacks<plan, plan.vector>;
  using Scores = Group<Real, plan.vector, false>;
  static constexpr int step = strand_step(plan);

  SOFTLIGHT_INLINE RowPasses(const ArgumentsOf<plan>& arguments, const Seat<plan>& seat)
      : rows_(arguments, seat.row), first_(first_position(rows_, seat.part)) {
    const Rows<plan>& rows = rows_;
    const auto piece = static_cast<int>(rows.arguments().piece);
    const Integer most = piece - Team<plan>::member() % strand * vector;
    const auto offset_of = [&](Integer position) SOFTLIGHT_LAMBDA {
      return static_cast<int>(clamp<Integer>(position - first_, 0, most));
    };
    start_ = offset_of(0);
    stop_ = rows.exists() ? offset_of(static_cast<Integer>(rows.arguments().width)) : 0;
    begin_ = offset_of(rows.range(0).begin);
    end_ = rows.exists() && rows.are_read() ? offset_of(rows.range(0).end) : 0;
    park<ops::source>();
    park<ops::grad>();
  }

  /// Call this before the first pass. It needs no barrier, since a thread reads back only what it
  /// parked itself.
  static SOFTLIGHT_INLINE void await_parking() {
    if constexpr (plan.parked > 0) ptx::await_copies();
  }

  [[nodiscard]] SOFTLIGHT_INLINE const Rows<plan>& rows() const { return rows_; }
  [[nodiscard]] SOFTLIGHT_INLINE Index first() const { return first_; }

  /// Makes later passes find no element in range.
  SOFTLIGHT_INLINE void leave_out() { end_ = 0; }

  /// Calls `visit(raw, offset)` for each pack with an element in range. A pass that `writes` gets
  /// the row's other packs too.
  template <bool writes = false, class Visit>
  SOFTLIGHT_INLINE void for_each(const Visit& visit) const {
    constexpr int at_once = plan.packs;
    const Cursors cursors(rows_, first_);
    const int limit = writes ? stop_ : end_;
    SOFTLIGHT_UNROLL_BY(1)
    for (int first = 0; first < limit; first += at_once * step) {
      Raw raw[at_once];
      SOFTLIGHT_UNROLL
      for (int pack = 0; pack < at_once; ++pack) raw[pack] = fetch(cursors, first + pack * step);
      visit_fetched<writes>(cursors, raw, first, visit);
    }
  }

  /// Any one pack, at a multiple of `step`.
  [[nodiscard]] SOFTLIGHT_INLINE Raw at(int offset) const {
    const Cursors cursors(rows_, first_);
    Raw raw = fetch(cursors, offset);
    mend(cursors, offset, raw);
    return raw;
  }

  /// The scores of a pack that has an element in range; those out of range are -inf. `side` comes
  /// from `reading`.
  template <Plan side, ops::Operand operand>
  static SOFTLIGHT_INLINE Scores scores(const Raw& raw, const Curve<Real>& curve) {
    RawPacks<side, vector> own{};
    if constexpr (operand == ops::source) {
      own.source = raw.source;
    } else {
      own.source = raw.grad;
    }
    if constexpr (plan.has(ops::bias)) own.bias = raw.bias;
    if constexpr (plan.has(ops::second_bias)) own.second_bias = raw.second_bias;
    if constexpr (plan.has(ops::mask)) own.mask = raw.mask;
    own.in_range = has_partial_packs ? raw.in_range : all;
    Scores group;
    decode(group, own, curve);
    if constexpr (plan.ragged && !plan.excludes()) {
      group.for_each_excluded(
          [&](int index) SOFTLIGHT_LAMBDA { group.at[index].value = -Math<Real>::infinity(); });
    }
    return group;
  }

  /// For a pass that writes.
  template <ops::Operand operand>
  SOFTLIGHT_INLINE void store(int offset, const Real (&values)[plan.vector]) const {
    const auto cursor = rows_.template at<operand>(first_);
    if (is_whole(offset))
      return cursor.store(offset, PackOf<plan, operand, vector>::rounded(values));
    SOFTLIGHT_UNROLL
    for (int index = 0; index < vector; ++index) {
      if (offset + index < start_ || offset + index >= stop_) continue;
      cursor.store(offset + index, PackOf<plan, operand, 1>::rounded({values[index]}));
    }
  }

 private:
  using Integer = IntegerOf<plan>;
  static constexpr int vector = plan.vector;
  static constexpr int strand = strand_members(plan);
  static constexpr unsigned all = (1U << vector) - 1;
  static constexpr bool has_partial_packs = vector > 1 && (plan.ragged || plan.has_range());

  template <ops::Operand operand>
  using CursorOf = CursorIf<plan.has(operand), operand, Rows<plan>>;

  struct Cursors {
    SOFTLIGHT_INLINE Cursors(const Rows<plan>& rows, Index position)
        : source(rows.template at<ops::source>(position)),
          grad(cursor_if<plan.has(ops::grad), ops::grad>(rows, position)),
          bias(cursor_if<plan.has(ops::bias), ops::bias>(rows, position)),
          second_bias(cursor_if<plan.has(ops::second_bias), ops::second_bias>(rows, position)),
          mask(cursor_if<plan.has(ops::mask), ops::mask>(rows, position)) {}

    CursorOf<ops::source> source;
    CursorOf<ops::grad> grad;
    CursorOf<ops::bias> bias;
    CursorOf<ops::second_bias> second_bias;
    CursorOf<ops::mask> mask;
  };

  static SOFTLIGHT_INLINE Integer first_position(const Rows<plan>& rows, int part) {
    constexpr ops::Operand lead = plan.has(ops::out) ? ops::out : ops::source;
    constexpr unsigned size = size_of(plan.type[lead]);
    constexpr unsigned alignment = head_alignment(plan);
    const auto address = reinterpret_cast<unsigned long long>(rows.template start<lead>());
    const auto head = static_cast<int>(static_cast<unsigned>(address) / size % alignment);
    const int member = Team<plan>::member();
    const Integer pieces = Integer{part} * (plan.members / strand) + member / strand;
    return pieces * static_cast<Integer>(rows.arguments().piece) + member % strand * vector - head;
  }

  /// Whether a pack that has a position in the row lies wholly in it.
  [[nodiscard]] SOFTLIGHT_INLINE bool is_whole(int offset) const {
    return !plan.ragged || (offset >= start_ && offset + vector <= stop_);
  }

  [[nodiscard]] SOFTLIGHT_INLINE unsigned in_range(int offset) const {
    if constexpr (!has_partial_packs) {
      return offset < end_ && (!plan.has_range() || offset >= begin_) ? all : 0;
    } else {
      if (offset >= begin_ && offset + vector <= end_) return all;
      const auto before = [offset](int bound) {
        return (1U << clamp(bound - offset, 0, vector)) - 1;
      };
      return before(end_) & ~before(begin_);
    }
  }

  template <ops::Operand operand>
  static SOFTLIGHT_INLINE SharedAddress parking_place(int offset) {
    constexpr MultipassLayout layout(plan);
    constexpr int before =
        operand == ops::source ? 0 : plan.threads * parked_bytes(plan, ops::source);
    constexpr int bytes = parked_bytes(plan, operand);
    return ptx::shared_base() + layout.parked + before + ptx::thread_index<plan.threads>() * bytes +
           static_cast<unsigned>(offset) / step * layout.parked_pitch;
  }

  static constexpr bool is_parked(ops::Operand operand) {
    return operand < ops::out && parked_bytes(plan, operand) > 0;
  }

  /// Loads the elements that `bits` marks, one by one.
  template <ops::Operand operand, class Cursor>
  static SOFTLIGHT_INLINE PackOf<plan, operand, vector> gather(const Cursor& cursor, int offset,
                                                               unsigned bits) {
    PackOf<plan, operand, vector> pack{};
    SOFTLIGHT_UNROLL
    for (int index = 0; index < vector; ++index) {
      pack.set_element(
          index, cursor.template load<1>(offset + index, (bits >> index & 1U) != 0).element(0));
    }
    return pack;
  }

  template <ops::Operand operand>
  SOFTLIGHT_INLINE void park() const {
    if constexpr (is_parked(operand)) {
      const auto cursor = rows_.template at<operand>(first_);
      int partial = -1;  // a thread has at most one at the row's end, and it waits for its loads
      SOFTLIGHT_UNROLL_BY(1)
      for (int offset = 0; offset < end_; offset += step) {
        if (is_whole(offset)) {
          cursor.park(parking_place<operand>(offset), offset);
        } else if (offset + vector > start_) {
          if (partial >= 0) park_partial<operand>(cursor, partial);
          partial = offset;
        }
      }
      if (partial >= 0) park_partial<operand>(cursor, partial);
    }
  }

  template <ops::Operand operand, class Cursor>
  SOFTLIGHT_INLINE void park_partial(const Cursor& cursor, int offset) const {
    ptx::store(parking_place<operand>(offset),
               gather<operand>(cursor, offset, in_range(offset)).words);
  }

  template <ops::Operand operand, class Cursor, class Stored>
  SOFTLIGHT_INLINE void fetch([[maybe_unused]] const Cursor& cursor, [[maybe_unused]] int offset,
                              [[maybe_unused]] bool wanted, [[maybe_unused]] Stored& pack) const {
    if constexpr (is_parked(operand)) {
      pack = {ptx::load<Stored::bytes>(parking_place<operand>(offset), wanted)};
    } else if constexpr (plan.has(operand)) {
      pack = cursor.template load<vector>(offset, wanted && is_whole(offset));
    }
  }

  [[nodiscard]] SOFTLIGHT_INLINE Raw fetch(const Cursors& cursors, int offset) const {
    Raw raw{};
    raw.in_range = in_range(offset);
    const bool wanted = raw.in_range != 0;
    fetch<ops::source>(cursors.source, offset, wanted, raw.source);
    fetch<ops::grad>(cursors.grad, offset, wanted, raw.grad);
    fetch<ops::bias>(cursors.bias, offset, wanted, raw.bias);
    fetch<ops::second_bias>(cursors.second_bias, offset, wanted, raw.second_bias);
    fetch<ops::mask>(cursors.mask, offset, wanted, raw.mask);
    return raw;
  }

  template <ops::Operand operand, class Cursor, class Stored>
  static SOFTLIGHT_INLINE void mend([[maybe_unused]] const Cursor& cursor,
                                    [[maybe_unused]] int offset, [[maybe_unused]] unsigned bits,
                                    [[maybe_unused]] Stored& pack) {
    if constexpr (plan.has(operand) && !is_parked(operand))
      pack = gather<operand>(cursor, offset, bits);
  }

  /// Fetches a pack that crosses an end of its row. This comes after all other loads, since a
  /// branch among them would delay them.
  SOFTLIGHT_INLINE void mend(const Cursors& cursors, int offset, Raw& raw) const {
    if (raw.in_range == all || is_whole(offset)) return;
    mend<ops::source>(cursors.source, offset, raw.in_range, raw.source);
    mend<ops::grad>(cursors.grad, offset, raw.in_range, raw.grad);
    mend<ops::bias>(cursors.bias, offset, raw.in_range, raw.bias);
    mend<ops::second_bias>(cursors.second_bias, offset, raw.in_range, raw.second_bias);
    mend<ops::mask>(cursors.mask, offset, raw.in_range, raw.mask);
  }

  /// Not a loop, since NVRTC up to 12.6 may fail to unroll one.
  template <bool writes, int pack = 0, class Visit>
  SOFTLIGHT_INLINE void visit_fetched(const Cursors& cursors, Raw* raw, int offset,
                                      const Visit& visit) const {
    if constexpr (pack < plan.packs) {
      if (writes ? offset < stop_ : raw[pack].in_range != 0) {
        mend(cursors, offset, raw[pack]);
        visit(raw[pack], offset);
      }
      visit_fetched<writes, pack + 1>(cursors, raw, offset + step, visit);
    }
  }

  Rows<plan> rows_;  // a reference to a neighbouring member would keep both on the stack
  Integer first_;
  int start_;  // of the row
  int stop_;
  int begin_;  // of its range
  int end_;
};

/// A sum of any number of terms. It is compensated for rows that are not parked.
template <Plan plan>
class RunningSum {
 public:
  using Real = RealOf<plan>;

  /// Adds the terms as a tree.
  template <int count>
  SOFTLIGHT_INLINE void add(Real (&terms)[count]) {
    SOFTLIGHT_UNROLL
    for (int at = count - 1; at > 0; --at) terms[(at - 1) / 2] += terms[at];
    const Real sum = sum_ + terms[0];
    if constexpr (is_long) lost_ += (sum_ - sum) + terms[0];
    sum_ = sum;
  }

  SOFTLIGHT_INLINE void scale(Real factor) {
    sum_ *= factor;
    lost_ *= factor;
  }

  [[nodiscard]] SOFTLIGHT_INLINE Real value() const {
    return is_long && sum_ < Math<Real>::infinity() ? sum_ + lost_ : sum_;
  }

 private:
  static constexpr bool is_long = plan.parked == 0 && plan.team_warps() > 1;

  Real sum_ = 0;
  Real lost_ = 0;
};

}  // namespace softlight::cuda
