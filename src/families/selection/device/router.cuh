// topk_softmax for a few winners of a short row, in part of a warp. An element's score and index
// make one integer key, and sorting networks keep the best keys in registers.
#pragma once

#include "families/selection/device/row.cuh"

namespace softlight::cuda {

template <bool is_narrow>
struct RouterKey {
  using Type = long long;
};

template <>
struct RouterKey<true> {
  using Type = int;
};

template <Plan plan, SelectionWork work>
class RouterKernel : public SelectionRow<plan> {
 public:
  static SOFTLIGHT_INLINE void run(const SelectionArguments<ArgumentsOf<plan>>& given) {
    RouterKernel(given).route();
  }

 private:
  using Base = SelectionRow<plan>;
  using Base::infinity, Base::rule_, Base::vector;
  using Scores = typename Base::Scores;
  using Normaliser = typename Base::Normaliser;
  static constexpr bool is_narrow = idle_bits(plan) >= routed_index_bits;
  using Key = typename RouterKey<is_narrow>::Type;
  static_assert(plan.real == Type::f32 && !plan.ragged && plan.team_warps() == 1 &&
                plan.across == 1);

  static constexpr int room = 1 << work.winner_bits;
  static constexpr int members = plan.members;
  static constexpr int chunk = lesser(room, vector);
  static constexpr int last_index = (1 << routed_index_bits) - 1;
  static constexpr int score_shift = is_narrow ? 0 : 32;
  static constexpr int score_bits = is_narrow ? ~last_index : ~0;
  static constexpr int no_score = -0x7fffffff - 1;
  static constexpr int excluded_score = no_score + last_index + 1;  // under that of -inf

  SOFTLIGHT_INLINE explicit RouterKernel(const typename Base::Given& given) : Base(given) {}

  /// Turns the bits of a float into an integer of the same order, and back.
  static SOFTLIGHT_INLINE int flip(int bits) { return bits ^ ((bits >> 31) & 0x7fffffff); }
  static SOFTLIGHT_INLINE Key key_of(int score) {
    return static_cast<Key>(score & score_bits) * (Key{1} << score_shift);
  }
  static SOFTLIGHT_INLINE int index_of(Key key) {
    return last_index - (static_cast<int>(key) & last_index);
  }

  static SOFTLIGHT_INLINE float score_of(Key key) {
    const auto ordered = static_cast<int>(key >> score_shift);
    const float score = ptx::float_from_bits(flip(ordered) & score_bits);
    return ordered < excluded_score + 2 * last_index ? -infinity() : score;
  }

  static SOFTLIGHT_INLINE void order(Key& better, Key& worse) {
    const Key first = better;
    better = greater(first, worse);
    worse = lesser(first, worse);
  }

  /// Batcher's merge of two sorted halves, among every `stride`th key of `count`.
  template <int count, int stride = 1>
  static SOFTLIGHT_INLINE void merge_halves(Key* keys) {
    if constexpr (2 * stride < count) {
      merge_halves<count, 2 * stride>(keys);
      merge_halves<count, 2 * stride>(keys + stride);
      SOFTLIGHT_UNROLL
      for (int at = stride; at + stride < count - stride + 1; at += 2 * stride)
        order(keys[at], keys[at + stride]);
    } else {
      order(keys[0], keys[stride]);
    }
  }

  template <int count>
  static SOFTLIGHT_INLINE void sort(Key* keys) {
    if constexpr (count > 1) {
      sort<count / 2>(keys);
      sort<count / 2>(keys + count / 2);
      merge_halves<count>(keys);
    }
  }

  /// Sorts keys that fall and then rise.
  template <int count>
  static SOFTLIGHT_INLINE void sort_bitonic(Key* keys) {
    if constexpr (count > 1) {
      SOFTLIGHT_UNROLL
      for (int at = 0; at < count / 2; ++at) order(keys[at], keys[at + count / 2]);
      sort_bitonic<count / 2>(keys);
      sort_bitonic<count / 2>(keys + count / 2);
    }
  }

  /// Takes in `count` sorted keys, with `addend` added to each.
  template <int count>
  SOFTLIGHT_INLINE void take(const Key* keys, int addend) {
    SOFTLIGHT_UNROLL
    for (int at = 0; at < count; ++at)
      best_[room - 1 - at] = greater(best_[room - 1 - at], keys[at] + addend);
    sort_bitonic<room>(best_);
  }

  template <int first = 0>
  SOFTLIGHT_INLINE void take_pack(Key* keys, int addend) {
    if constexpr (first < vector) {
      sort<chunk>(keys + first);
      take<chunk>(keys + first, addend);
      take_pack<first + chunk>(keys, addend);
    }
  }

  template <int mask = 1>
  SOFTLIGHT_INLINE void take_from_members() {
    if constexpr (mask < members) {
      Key theirs[room];
      SOFTLIGHT_UNROLL
      for (int at = 0; at < room; ++at) {
        theirs[at] = Parcel<Key>::moved(
            best_[at], [](unsigned word) SOFTLIGHT_LAMBDA { return ptx::shuffle_xor(word, mask); });
      }
      take<room>(theirs, 0);
      take_from_members<2 * mask>();
    }
  }

  SOFTLIGHT_INLINE void find_best() {
    SOFTLIGHT_UNROLL
    for (Key& key : best_) key = key_of(no_score);
    this->template for_each<true>([&](const Scores& scores, int offset) SOFTLIGHT_LAMBDA {
      Key keys[vector];
      SOFTLIGHT_UNROLL
      for (int index = 0; index < vector; ++index) {
        const bool may_exclude = plan.excludes() || plan.has(selection::mask_bits);
        const bool is_excluded = may_exclude && (scores.included >> index & 1U) == 0;
        const auto own = static_cast<int>(ptx::bits_of(ptx::canonical(scores.at[index].value)));
        const int bits = is_excluded ? flip(excluded_score) : own;
        // The flip is written as a product, to take load off the units that compare the keys.
        const Key flips =
            static_cast<Key>(ptx::pin(static_cast<unsigned>(bits) >> 31)) * key_of(0x7fffffff);
        keys[index] = key_of(bits) ^ (flips + (vector - 1 - index));
      }
      take_pack(keys, last_index - (vector - 1) - static_cast<int>(this->position(offset)));
    });
    take_from_members();
  }

  SOFTLIGHT_INLINE void route() {
    find_best();
    const int member = Team<plan>::member();
    const int k = static_cast<int>(this->settings().top_k);
    const float max = rule_.is_valid ? score_of(best_[0]) : Math<float>::nan();
    Normaliser whole{max, rule_.sharpness, 0};
    if (!work.renormalizes || plan.has(ops::lse)) whole = this->whole_normaliser(max);

    // The members store neighbouring winners.
    constexpr int turns = greater(room / members, 1);
    Key own[turns];
    float rest = 0;
    SOFTLIGHT_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      own[turn] = best_[turn * members];
      SOFTLIGHT_UNROLL
      for (int other = 1; other < lesser(members, room); ++other) {
        if (member == other) own[turn] = best_[turn * members + other];
      }
      const int rank = turn * members + member;
      if (rank > 0 && rank < k)
        rest += Math<float>::exp(score_of(own[turn]) - max, rule_.sharpness);
    }
    Normaliser normaliser = whole;
    if (work.renormalizes)
      normaliser.rest =
          this->team_.all(rest, [](float a, float b) SOFTLIGHT_LAMBDA { return a + b; });
    const float constant = normaliser.constant(work.log);
    SOFTLIGHT_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      const int rank = turn * members + member;
      if (rank >= k) continue;
      const float score = score_of(own[turn]);
      this->store_index(index_of(own[turn]), rank);
      this->rows().template store_row_value<selection::values>(
          0, normaliser.value(score, work.log, constant), rank * this->settings().value_stride);
      if (rank != k - 1) continue;
      constexpr auto lowest = static_cast<float>(-Math<float>::largest);
      this->store_row_results(normaliser, whole, greater(score, lowest));
      this->record(selection::last_field, score == -infinity() ? last_index : index_of(own[turn]));
    }
  }

  Key best_[room];
};

}  // namespace softlight::cuda
