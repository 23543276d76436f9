// One thread's fragment of a tile: loaded once, and held in registers or parked in shared memory
// until its results are stored.
#pragma once

#include "cuda/device/inputs.cuh"

namespace softlight::cuda {

/// Which positions of a row a thread takes.
struct FragmentBounds {
  Index first;     // of its first pack
  int left;        // positions from there to the end of the tile; 0 or less for none
  Index edge = 0;  // ragged rows: one more element, outside the packs
  bool has_edge = false;
};

/// A row's single elements in shared memory.
struct StagedLine {
  SharedAddress origin = 0;
  int pitch = 0;

  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress address(int offset) const {
    return origin + offset * pitch;
  }
};

template <Plan plan>
class Fragment {
 public:
  using Real = RealOf<plan>;

  static_assert(plan.parked == 0 || !plan.has_element_options());

  /// Issues every load before it uses the first.
  template <class Access>
  SOFTLIGHT_INLINE Fragment(const Access& access, const Rows<plan>& rows,
                            const FragmentBounds& bounds)
      : rows_(rows), bounds_(bounds) {
    if (!plan.recipe.writes_elements() && !rows.are_read()) bounds_.left = 0;
    const Inputs<Access> inputs(access, rows, bounds.first);
    Raw<vector> raw[kept_slots];
    if constexpr (has_single_range) included_ = ptx::pin(inputs.singles_in_range(bounds_.left));
    SOFTLIGHT_UNROLL
    for (int pack = 0; pack < kept; ++pack) {
      raw[pack] = has_single_range ? inputs.template fetch<vector>(pack * step, has(pack),
                                                                   included_ >> pack & 1U)
                                   : inputs.template fetch<vector>(pack * step, has(pack));
    }
    if constexpr (plan.parked > 0 && is_staged) {  // Staged packs are parked already.
      staged_[ops::source] = access.template at<ops::source>(bounds.first);
      if constexpr (reads_grad) staged_[ops::grad] = access.template at<ops::grad>(bounds.first);
    } else if constexpr (plan.parked > 0) {
      parked_at_ = ptx::pin(ptx::shared_base() + ptx::thread_index<plan.threads>() * parking_pitch);
      SOFTLIGHT_UNROLL
      for (int pack = kept; pack < plan.packs; ++pack) {
        if (has(pack) && rows.are_read())
          inputs.park(parked_at_ + (pack - kept) * plan.threads * parking_pitch, pack * step);
      }
    }
    if constexpr (plan.ragged) {
      const Inputs<Access> edge(access, rows, bounds.edge);
      edge.finish_fetch(edge_, edge.template fetch<1>(0, bounds.has_edge), 0);
    }
    finish_fetches(inputs, raw);
    if constexpr (vector == 1 && plan.has(ops::mask)) {
      included_ = 0;
      SOFTLIGHT_UNROLL
      for (int pack = 0; pack < kept; ++pack) {
        if (kept_[pack].included != 0) included_ |= 1U << pack;
      }
    }
    if constexpr (plan.parked > 0) ptx::await_copies();
  }

  [[nodiscard]] SOFTLIGHT_INLINE const FragmentBounds& bounds() const { return bounds_; }

  /// Calls `visitor(group, offset, exists)` for each pack; `offset` counts from `bounds().first`. A
  /// group that does not exist holds padding.
  template <class Visitor>
  SOFTLIGHT_INLINE void visit_packs(const Visitor& visitor) {
    if constexpr (vector == 1 && plan.excludes()) {
      included_ = ptx::pin(included_);
      SOFTLIGHT_UNROLL
      for (int pack = 0; pack < kept; ++pack) kept_[pack].included = included_ >> pack & 1U;
    }
    SOFTLIGHT_UNROLL
    for (int pack = 0; pack < kept; ++pack) visitor(kept_[pack], pack * step, has(pack));
    visit_parked([&]<int sum>(const Raw<vector>& raw, int offset) SOFTLIGHT_LAMBDA {
      Group<Real, vector, false, sum> group;
      decode(group, raw, rows_);
      visitor(group, offset, true);
    });
  }

  /// Raises each row's `max` to its largest score here.
  SOFTLIGHT_INLINE void find_maxima(Real (&max)[plan.lanes()]) {
    constexpr int lanes = plan.lanes();
    const auto raise = [&](auto& group, int /*offset*/, bool /*exists*/) SOFTLIGHT_LAMBDA {
      SOFTLIGHT_UNROLL
      for (int index = 0; index < group.count; ++index) {
        max[index % lanes] = ptx::max(max[index % lanes], group.at[index].value);
      }
    };
    if constexpr (compares_pairs) {
      using Pair = PackOf<plan, ops::source, 2>;
      Pair most = Pair::filled(true);
      visit_parked([&]<int sum>(const Raw<vector>& raw, int /*offset*/) SOFTLIGHT_LAMBDA {
        SOFTLIGHT_UNROLL
        for (int pair = 0; pair < vector / 2; ++pair) most.raise(raw.source.words.word[pair]);
      });
      max[0] = ptx::max(max[0], Real{ptx::max(most.get(0), most.get(1))});
    } else {
      visit_packs(raise);
    }
    visit_edge(raise);
  }

  /// As `visit_packs`, for the single element at `bounds().edge`.
  template <class Visitor>
  SOFTLIGHT_INLINE void visit_edge(const Visitor& visitor) {
    if constexpr (plan.ragged) visitor(edge_, 0, bounds_.has_edge);
  }

  template <class Visitor>
  SOFTLIGHT_INLINE void visit(const Visitor& visitor) {
    visit_packs(visitor);
    visit_edge(visitor);
  }

 private:
  static constexpr int vector = plan.vector;
  static constexpr int step = plan.step();
  static constexpr int kept = plan.kept();
  static constexpr int kept_slots = kept > 0 ? kept : 1;
  static constexpr bool reads_grad = plan.recipe.reads_grad();

  static constexpr bool has_single_range = vector == 1 && plan.has_range();
  static constexpr bool is_staged = plan.schedule == Schedule::staged;
  /// Stored values that are the scores themselves can be compared two at a time.
  static constexpr bool compares_pairs = ptx::has_bf16 && size_of(plan.type[ops::source]) == 2 &&
                                         plan.pack_positions() > 1 && kept == 0 && !plan.scaled;
  static constexpr int parking_pitch = SharedLayout::parking_pitch(plan);

  template <int count>
  using Raw = RawPacks<plan, count>;

  template <class Access>
  using Inputs = InputCursors<plan, Access>;

  /// With several options, NVRTC up to 12.6 would not unroll this as a loop, and the whole fragment
  /// would leave the registers.
  template <int pack = 0, class Cursors>
  SOFTLIGHT_INLINE void finish_fetches(const Cursors& inputs, const Raw<vector>* raw) {
    if constexpr (pack < kept) {
      inputs.finish_fetch(kept_[pack], raw[pack], pack * step);
      finish_fetches<pack + 1>(inputs, raw);
    }
  }

  [[nodiscard]] SOFTLIGHT_INLINE bool has(int pack) const {
    constexpr int certain = plan.certain_packs();
    return (pack < certain ? 0 : pack * step) < bounds_.left;
  }

  /// Calls `visitor<sum>(raw, offset)` for each parked pack that exists.
  template <class Visitor>
  SOFTLIGHT_INLINE void visit_parked([[maybe_unused]] const Visitor& visitor) const {
    if constexpr (plan.parked > 0) {
      SharedAddress place = parked_at_;
      int offset = kept * step;
      const auto next = [&]<int sum>() SOFTLIGHT_LAMBDA {
        Raw<vector> raw{};
        raw.in_range = (1U << vector) - 1;
        raw.source = unpark<ops::source>(place, offset);
        if constexpr (reads_grad) raw.grad = unpark<ops::grad>(place, offset);
        visitor.template operator()<sum>(raw, offset);
        place += plan.threads * parking_pitch;
        offset += step;
      };
      if constexpr (plan.parked_at_once() == 4) {
        SOFTLIGHT_UNROLL_BY(1)
        while (offset + 3 * step < bounds_.left) {
          next.template operator()<0>();
          next.template operator()<1>();
          next.template operator()<2>();
          next.template operator()<3>();
        }
      }
      SOFTLIGHT_UNROLL_BY(1)
      while (offset < bounds_.left) next.template operator()<0>();
    }
  }

  template <ops::Operand operand>
  [[nodiscard]] SOFTLIGHT_INLINE PackOf<plan, operand, vector> unpark(SharedAddress place,
                                                                      int offset) const {
    constexpr int bytes = PackOf<plan, operand, vector>::bytes;
    constexpr int buffer = SharedLayout(plan).buffer[operand];
    return {ptx::load<bytes>(is_staged ? staged_[operand].address(offset) : place + buffer)};
  }

  const Rows<plan>& rows_;
  FragmentBounds bounds_;
  /// A thread reads back only what it parked itself, so parking needs no barrier.
  SharedAddress parked_at_ = 0;
  StagedLine staged_[2];  // of `source` and `grad`
  /// A bit for each single element. Otherwise the compiler would keep a predicate for each.
  unsigned included_ = 0;
  Group<Real, vector, true> kept_[kept_slots];
  Group<Real, 1, true> edge_;
};

}  // namespace softlight::cuda
