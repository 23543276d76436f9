// How the threads that share a row combine values, any number of times: by shuffles in a warp,
// through shared memory in a block, and by mail in a cluster. The order is fixed, so results are
// reproducible.
#pragma once

#include "cuda/device/multipass_layout.hpp"
#include "cuda/device/ptx.cuh"

namespace softlight::cuda {

/// Any value of up to `most_value_bytes`, in the pieces in which it travels.
template <class Value>
struct Parcel {
  static constexpr int piece_bytes = sizeof(Value) <= 8 ? 8 : pack_bytes;
  static constexpr int pieces = (sizeof(Value) - 1) / piece_bytes + 1;
  static constexpr int bytes = pieces * piece_bytes;
  static_assert(bytes <= MultipassLayout::most_value_bytes);

  Words<piece_bytes> piece[pieces];

  static SOFTLIGHT_INLINE Parcel of(const Value& value) {
    Parcel parcel{};
    ptx::copy_bytes<sizeof(Value)>(&parcel, &value);
    return parcel;
  }

  [[nodiscard]] SOFTLIGHT_INLINE Value value() const {
    Value value;
    ptx::copy_bytes<sizeof(Value)>(&value, this);
    return value;
  }

  /// Applies `move` to each word of the value.
  template <class Move>
  static SOFTLIGHT_INLINE Value moved(const Value& value, const Move& move) {
    Parcel parcel = of(value);
    SOFTLIGHT_UNROLL
    for (unsigned word = 0; word < (sizeof(Value) + 3) / 4; ++word) {
      unsigned& own = parcel.piece[word * 4 / piece_bytes].word[word % (piece_bytes / 4)];
      own = move(own);
    }
    return parcel.value();
  }

  static SOFTLIGHT_INLINE Value load(SharedAddress from) {
    Parcel parcel;
    SOFTLIGHT_UNROLL
    for (int at = 0; at < pieces; ++at)
      parcel.piece[at] = ptx::load<piece_bytes>(from + at * piece_bytes);
    return parcel.value();
  }

  SOFTLIGHT_INLINE void store(SharedAddress to) const {
    SOFTLIGHT_UNROLL
    for (int at = 0; at < pieces; ++at) ptx::store(to + at * piece_bytes, piece[at]);
  }

  SOFTLIGHT_INLINE void send(int rank, SharedAddress to, SharedAddress mailbox) const {
    SOFTLIGHT_UNROLL
    for (int at = 0; at < pieces; ++at) ptx::send(rank, to + at * piece_bytes, mailbox, piece[at]);
  }
};

/// Combines over the lanes that differ only in the bits from `first_mask` to before `end_mask`.
/// `combine` must be commutative.
template <int first_mask, int end_mask, class Value, class Combine>
SOFTLIGHT_INLINE Value combine_lanes(Value value, const Combine& combine) {
  SOFTLIGHT_UNROLL
  for (int mask = first_mask; mask < end_mask; mask *= 2) {
    const auto swap = [mask](unsigned word)
                          SOFTLIGHT_LAMBDA { return ptx::shuffle_xor(word, mask); };
    value = combine(value, Parcel<Value>::moved(value, swap));
  }
  return value;
}

template <class Value>
SOFTLIGHT_INLINE Value of_lane(const Value& value, int lane) {
  return Parcel<Value>::moved(
      value, [lane](unsigned word) SOFTLIGHT_LAMBDA { return ptx::shuffle(word, lane); });
}

/// The sum over lanes 0 to `lane`, which is the thread's own. Only the first `count` lanes get it.
template <int count = warp_size, class Value>
SOFTLIGHT_INLINE Value sum_up_to(Value value, int lane) {
  SOFTLIGHT_UNROLL
  for (int distance = 1; distance < count; distance *= 2) {
    const Value earlier = of_lane(value, lane - distance);
    if (lane >= distance) value = value + earlier;
  }
  return value;
}

/// Sums over the strands of a row.
template <class Value>
struct Prefix {
  Value before;  // the sum over the strands before this thread's
  Value through;
  Value total;
};

/// All threads of a team must make the same exchanges, and so must all threads of a warp.
template <Plan plan>
class Exchange {
 public:
  SOFTLIGHT_INLINE Exchange() {
    if constexpr (cluster > 1) {
      if (thread() == 0) {  // in two instructions, by which compute-sanitizer counts them
        ptx::open_mailbox(ptx::shared_base());
        ptx::open_mailbox(ptx::shared_base() + 8);
      }
      ptx::arrive_at_cluster();
    }
    // Every kernel makes its exchange first, and so touches no global memory before this.
    ptx::await_earlier_kernels();
  }

  /// Gives every member the combination of all their values.
  template <class Value, class Combine>
  SOFTLIGHT_INLINE Value all(Value own, const Combine& combine) {
    own = combine_lanes<across, across * strand_members(plan)>(own, combine);
    if constexpr (warps > 1) {
      constexpr int bytes = Parcel<Value>::bytes;
      const SharedAddress table = post(own);
      if constexpr (across == 1) {
        own =
            combine_lanes<1, warps>(Parcel<Value>::load(table + thread() % warps * bytes), combine);
      } else {
        const SharedAddress first = table + thread() % across * bytes;
        own = Parcel<Value>::load(first);
        SOFTLIGHT_UNROLL_BY(4)
        for (int warp = 1; warp < warps; ++warp) {
          own = combine(own, Parcel<Value>::load(first + warp * across * bytes));
        }
      }
      if constexpr (cluster > 1) own = combine_lanes<1, cluster>(mail(own), combine);
    }
    return own;
  }

  /// A prefix sum. The team must be whole warps on one row, and Value an integer with + and -.
  template <class Value>
  SOFTLIGHT_INLINE Prefix<Value> prefix(Value own) {
    const int lane = static_cast<int>(thread() % warp_size);
    own = combine_lanes<1, warp_size>(own, [](Value a, Value b) SOFTLIGHT_LAMBDA { return a + b; });
    Value through = own;
    Value total = own;
    if constexpr (warps > 1) {
      const Value sums = sum_up_to<warps>(
          Parcel<Value>::load(post(own) + lane % warps * Parcel<Value>::bytes), lane);
      through = of_lane(sums, static_cast<int>(thread() / warp_size));
      total = of_lane(sums, warps - 1);
    }
    if constexpr (cluster > 1) {
      const Value sums = sum_up_to<cluster>(mail(total), lane);
      through = through + (of_lane(sums, rank()) - total);
      total = of_lane(sums, cluster - 1);
    }
    return {through - own, through, total};
  }

  static SOFTLIGHT_INLINE int rank() { return static_cast<int>(ptx::block_index() % cluster); }

  /// One round of messages within a cluster. A block barrier must come before it. `send(mailbox,
  /// turn)` posts this thread's messages, and the block waits for `bytes`. Rounds must alternate
  /// between two inboxes by `turn`, which is 0 or 1 and is returned.
  template <class Send>
  SOFTLIGHT_INLINE unsigned round(int bytes, const Send& send) {
    const unsigned turn = rounds_ % 2;
    const SharedAddress mailbox = ptx::shared_base() + turn * 8;
    if (rounds_ == 0) ptx::await_cluster();  // every mailbox is open
    if (thread() == 0) ptx::expect_mail(mailbox, bytes);
    send(mailbox, turn);
    ptx::await_mailbox(mailbox, rounds_++ / 2);
    return turn;
  }

 private:
  static constexpr int across = plan.across;
  static constexpr int warps = plan.team_warps();
  static constexpr int cluster = plan.cluster;
  static_assert(cluster == 1 || (across == 1 && warps > 1));

  static SOFTLIGHT_INLINE unsigned thread() { return ptx::thread_index<plan.threads>(); }

  /// Gives the table of all strands' values.
  template <class Value>
  [[nodiscard]] SOFTLIGHT_INLINE SharedAddress post(const Value& of_strand) {
    constexpr MultipassLayout layout(plan);
    const SharedAddress table =
        ptx::shared_base() + layout.tables + posts_++ % 2 * layout.table_bytes;
    const unsigned entry = thread() / warp_size * across + thread() % warp_size;
    if (thread() % warp_size < across) {
      Parcel<Value>::of(of_strand).store(table + entry * Parcel<Value>::bytes);
    }
    ptx::sync_block();
    return table;
  }

  /// Gives thread t the value of block t % cluster.
  template <class Value>
  [[nodiscard]] SOFTLIGHT_INLINE Value mail(const Value& of_block) {
    constexpr int first = MultipassLayout(plan).inboxes;
    constexpr int inbox_bytes = MultipassLayout(plan).inbox_bytes;
    constexpr int bytes = Parcel<Value>::bytes;
    const auto entry = [](unsigned turn, unsigned rank) SOFTLIGHT_LAMBDA {
      return ptx::shared_base() + first + turn * inbox_bytes + rank * bytes;
    };
    const unsigned turn =
        round(cluster * bytes, [&](SharedAddress mailbox, unsigned own) SOFTLIGHT_LAMBDA {
          if (thread() < cluster)
            Parcel<Value>::of(of_block).send(thread(), entry(own, rank()), mailbox);
        });
    return Parcel<Value>::load(entry(turn, thread() % cluster));
  }

  unsigned posts_ = 0;
  unsigned rounds_ = 0;
};

}  // namespace softlight::cuda
