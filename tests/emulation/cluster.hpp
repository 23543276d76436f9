// Runs the blocks of one cluster at a time, each CUDA thread on a fiber.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "cuda/gpu.hpp"
#include "emulation/fibers.hpp"
#include "emulation/machine.hpp"

namespace softlight::emulation {

using Region = std::span<const std::byte>;

class Cluster final : public Machine {
 public:
  /// Global memory outside `regions` is out of bounds.
  Cluster(const cuda::KernelSource& source, std::span<const Region> regions, Fibers& fibers)
      : source_(source), regions_(regions), fibers_(fibers) {}

  void run(Entry& entry, const void* arguments, unsigned first_block, bool last_first);

  unsigned thread_index() override;
  unsigned block_index() override;
  void sync_block() override;
  double shuffle_xor(double value, int mask) override;
  const double* offer(double value) override;
  void* global(const void* address, int bytes) override;
  void* shared(unsigned address, int bytes) override;
  unsigned shared_base() override;
  void copy_async(unsigned to, const void* from, int bytes) override;
  void await_copies() override;
  void open_mailbox(unsigned mailbox) override;
  void expect_mail(unsigned mailbox, int bytes) override;
  void arrive_at_cluster() override;
  void await_cluster() override;
  void send(int rank, unsigned to, unsigned mailbox, const void* data, int bytes) override;
  void close_mailbox(unsigned mailbox) override;
  void await_mailbox(unsigned mailbox, unsigned round) override;

 private:
  struct Copy {
    void* to;
    const void* from;
    int bytes;
  };
  struct Thread {
    std::vector<Copy> copies;
    std::size_t cluster_meetings = 0;  // they land only when awaited
    unsigned shuffles = 0;
  };
  struct Warp {
    Fibers::Gate gate;
    std::array<std::array<double, 32>, 2> offered;  // by turns, so one meeting serves a shuffle
  };
  struct Mailbox {
    unsigned round = 0;
    bool expects = false;
    int missing_bytes = 0;
    Fibers::Gate gate{1, {}};
  };
  struct Block {
    std::vector<std::byte> memory;
    Fibers::Gate barrier;
    std::map<unsigned, Mailbox> mailboxes;  // those that are open
    int finished_threads = 0;
  };

  Block& own_block() { return blocks_[fibers_.current() / source_.threads]; }
  void* shared(Block& block, unsigned address, int bytes);
  Mailbox& mailbox_of(Block& block, unsigned address);
  void deliver(Mailbox& mailbox, int bytes);
  void require(bool holds, const char* complaint);

  const cuda::KernelSource& source_;
  std::span<const Region> regions_;
  Fibers& fibers_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::vector<Block> blocks_;
  std::deque<Fibers::Gate> cluster_barriers_;  // one for each meeting
  unsigned first_block_ = 0;
};

}  // namespace softlight::emulation
