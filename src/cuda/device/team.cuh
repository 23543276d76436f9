// The threads that share rows, and how they merge their states: by shuffles within a warp, through
// shared memory within a block, and by one message to each block of a cluster. The order is fixed,
// so results are reproducible.
#pragma once

#include "cuda/device/rows.cuh"
#include "cuda/device/shared_layout.hpp"
#include "cuda/device/wire.cuh"

namespace softlight::cuda {

template <Plan plan>
class Team {
 public:
  using Real = RealOf<plan>;
  using Row = RowOf<plan>;
  using State = ops::State<Real>;
  using States = StatesOf<plan>;
  using Coefficients = ops::Coefficients<Real>;

  SOFTLIGHT_INLINE Team() {
    if constexpr (has_mailbox) open_mailbox();
    // Every kernel makes its team first, and so touches no global memory before this.
    ptx::await_earlier_kernels();
    // The small kernel that adds up the groups' terms gets ready meanwhile.
    if constexpr (plan.sums_losses()) ptx::let_later_kernels_start();
  }

  /// Call this before every merge but the first.
  static SOFTLIGHT_INLINE void start_again() {
    if constexpr (has_mailbox) {
      ptx::sync_block();  // the last messages have been read
      if (thread() == 0) {
        ptx::close_mailbox(mailbox());
        ptx::open_mailbox(mailbox());
      }
      // Here the compiler opens it with an instruction of the whole warp, and racecheck would see
      // a race between that and the next step.
      ptx::sync_warp();
      if (thread() == 0) ptx::expect_mail(mailbox(), cluster * team_bytes);
      ptx::arrive_at_cluster();
    }
  }

  /// This thread's place among those that share its row.
  static SOFTLIGHT_INLINE int member() { return thread() / across % plan.members; }

  /// This thread's row (its first, for columns) among those that the block works on at once.
  static SOFTLIGHT_INLINE int row() {
    constexpr unsigned team_threads = plan.team_threads();
    return (thread() / team_threads * across + thread() % across) * lanes;
  }

  /// The maximum over the members in this warp.
  static SOFTLIGHT_INLINE Real warp_max(Real value) { return max_over<across, warp_span>(value); }

  /// Joins the states of the members in this warp, which must have the same maximum.
  static SOFTLIGHT_INLINE State warp_join(State state) {
    return join_over<across, warp_span>(state);
  }

  /// Merges the warps' states into those of whole rows, and gives them to every thread.
  SOFTLIGHT_INLINE States merge(const States& of_warp, const Rows<plan>& own) {
    if constexpr (warps == 1) {
      return of_warp;
    } else if constexpr (rows == 1) {
      return {{gather(of_warp, owned_numbers(own))}};
    } else {
      return spread(gather(of_warp, owned_numbers(own)));
    }
  }

  /// In a team of several warps, thread r owns the team's row r.
  static SOFTLIGHT_INLINE bool is_owner() { return thread() < rows; }

  /// The number that `gather` and `spread` give to a row of this thread.
  static SOFTLIGHT_INLINE int owner_of(int lane) { return lane * across + thread() % across; }

  static SOFTLIGHT_INLINE Coefficients owned_numbers(const Rows<plan>& own) {
    if constexpr (lanes == 1) return own.numbers(0);
    return own.load_numbers(thread() / across % lanes);
  }

  /// The state of the owned row. In a team with one row, every thread gets it.
  SOFTLIGHT_INLINE State gather(const States& of_warp, const Coefficients& numbers) {
    const SharedAddress table = next_warp_table();
    if (thread() % warp_size < across) {
      SOFTLIGHT_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        const int entry = thread() / squad_threads * rows + owner_of(lane);
        Wire<plan>::store(table + entry * wire_bytes, of_warp.lane[lane]);
      }
    }
    ptx::sync_block();
    if constexpr (cluster > 1) ptx::await_cluster();  // every mailbox is open

    if constexpr (rows == 1) {
      const int first_warp = thread() / (warps * warp_size) * warps;
      const State state = merge_by_warp<warps>(table + first_warp * wire_bytes, numbers);
      if constexpr (cluster > 1) {
        if (thread() < cluster) send(thread(), 0, state);
        ptx::await_mailbox(mailbox());
        return merge_by_warp<cluster>(inbox(), numbers);
      }
      return state;
    } else {
      if (!is_owner()) return Row::start();
      const int own = thread() * wire_bytes;
      const State state = Wire<plan>::merge(table + own, team_bytes, squads, numbers);
      if constexpr (cluster > 1) {
        for (int rank = 0; rank < cluster; ++rank) send(rank, own, state);
        ptx::await_mailbox(mailbox());
        return Wire<plan>::merge(inbox() + own, team_bytes, cluster, numbers);
      }
      return state;
    }
  }

  /// Hands the owners' states to all members.
  static SOFTLIGHT_INLINE States spread(const State& owned) {
    constexpr int offset = SharedLayout(plan).row_states;
    const SharedAddress table = ptx::shared_base() + offset;
    if (is_owner()) Wire<plan>::store(table + thread() * wire_bytes, owned);
    ptx::sync_block();
    States states;
    SOFTLIGHT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      states.lane[lane] = Wire<plan>::load(table + owner_of(lane) * wire_bytes);
    }
    return states;
  }

 private:
  static constexpr int across = plan.across;
  static constexpr int lanes = plan.lanes();
  static constexpr int rows = plan.team_rows();
  static constexpr int warps = plan.team_warps();
  static constexpr int squad_threads = plan.squad_threads();
  static constexpr int squads = plan.team_threads() / squad_threads;
  static constexpr int cluster = plan.cluster;
  static constexpr bool has_mailbox = cluster > 1 && plan.summarises();
  static constexpr int warp_span = warps > 1 ? warp_size : plan.team_threads();
  static constexpr int wire_bytes = plan.wire_bytes();
  static constexpr int team_bytes = rows * wire_bytes;

  static SOFTLIGHT_INLINE unsigned thread() { return ptx::thread_index<plan.threads>(); }

  static SOFTLIGHT_INLINE SharedAddress inbox() {
    constexpr int offset = SharedLayout(plan).inbox;
    return ptx::shared_base() + offset;
  }

  static SOFTLIGHT_INLINE SharedAddress mailbox() {
    constexpr int offset = SharedLayout(plan).mailbox;
    return ptx::shared_base() + offset;
  }

  static SOFTLIGHT_INLINE void open_mailbox() {
    if (thread() == 0) {
      ptx::open_mailbox(mailbox());
      ptx::expect_mail(mailbox(), cluster * team_bytes);
    }
    ptx::arrive_at_cluster();
  }

  /// Two tables take turns, so that a loop of gathers needs no second barrier.
  SOFTLIGHT_INLINE SharedAddress next_warp_table() {
    constexpr int offset = SharedLayout(plan).warp_states;
    constexpr int table_bytes = SharedLayout(plan).warp_table_bytes;
    if constexpr (plan.split || plan.turning) table_shift_ ^= table_bytes;
    return ptx::shared_base() + offset + table_shift_;
  }

  static SOFTLIGHT_INLINE void send(int to_rank, int offset, const State& state) {
    const unsigned own_rank = ptx::block_index() % cluster;
    Wire<plan>::send(to_rank, inbox() + own_rank * team_bytes + offset, mailbox(), state);
  }

  template <int first_mask, int end_mask>
  static SOFTLIGHT_INLINE Real max_over(Real value) {
    if constexpr (plan.recipe.reads_scores()) {
      SOFTLIGHT_UNROLL
      for (int mask = first_mask; mask < end_mask; mask *= 2) {
        value = ptx::max(value, ptx::shuffle_xor(value, mask));
      }
    }
    return value;
  }

  template <int first_mask, int end_mask>
  static SOFTLIGHT_INLINE State join_over(State state) {
    SOFTLIGHT_UNROLL
    for (int mask = first_mask; mask < end_mask; mask *= 2) {
      State other = state;
      ops::for_each_field<plan.recipe>([&](ops::Field field, int /*place*/) SOFTLIGHT_LAMBDA {
        if (field != ops::Field::max) other[field] = ptx::shuffle_xor(state[field], mask);
      });
      state = Row::join(state, other);
    }
    return state;
  }

  /// Each warp merges the same `count` stored states, one a thread.
  template <int count>
  static SOFTLIGHT_INLINE State merge_by_warp(SharedAddress states, const Coefficients& numbers) {
    const State own = Wire<plan>::load(states + thread() % count * wire_bytes);
    return join_over<1, count>(Row::rebase(own, max_over<1, count>(own.max), numbers));
  }

  int table_shift_ = 0;
};

}  // namespace softlight::cuda
