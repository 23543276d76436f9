#include "emulation/cluster.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

namespace softlight::emulation {
namespace {

constexpr unsigned window_start = 1024;  // not 0, as on a real GPU
constexpr int warp_size = 32;

}  // namespace

void Cluster::run(Entry& entry, const void* arguments, unsigned first_block, bool last_first) {
  const int count = source_.threads * source_.cluster;
  first_block_ = first_block;
  threads_.assign(count, {});
  warps_.assign(count / warp_size, {});
  // All ones is a NaN in every type, so a read of what nobody wrote shows in the results.
  blocks_.assign(source_.cluster, {std::vector(source_.shared_bytes, std::byte{0xff}), {}, {}});
  cluster_barriers_.clear();
  fibers_.run(count, last_first, [&] {
    entry(this, arguments);
    require(threads_[fibers_.current()].copies.empty(), "left a copy in flight");
    ++own_block().finished_threads;
  });
}

void Cluster::require(bool holds, const char* complaint) {
  if (holds) return;
  fibers_.fail(source_.name + ": thread " + std::to_string(thread_index()) + " of block " +
               std::to_string(block_index()) + " " + complaint);
}

unsigned Cluster::thread_index() { return fibers_.current() % source_.threads; }
unsigned Cluster::block_index() { return first_block_ + fibers_.current() / source_.threads; }
void Cluster::sync_block() { fibers_.meet(own_block().barrier, source_.threads); }

double Cluster::shuffle_xor(double value, int mask) {
  require(mask > 0 && mask < warp_size, "shuffled beyond its warp");
  return offer(value)[(fibers_.current() % warp_size) ^ mask];
}

const double* Cluster::offer(double value) {
  const int thread = fibers_.current();
  Warp& warp = warps_[thread / warp_size];
  auto& offered = warp.offered[threads_[thread].shuffles++ % 2];
  offered[thread % warp_size] = value;
  fibers_.meet(warp.gate, warp_size);
  return offered.data();
}

void* Cluster::global(const void* address, int bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  require(reinterpret_cast<std::uintptr_t>(address) % bytes == 0, "misaligned a global access");
  const auto holds = [&](Region region) {
    return first >= region.data() && first + bytes <= region.data() + region.size();
  };
  require(std::ranges::any_of(regions_, holds), "went out of bounds in global memory");
  return const_cast<void*>(address);
}

unsigned Cluster::shared_base() { return window_start; }
void* Cluster::shared(unsigned address, int bytes) { return shared(own_block(), address, bytes); }

void* Cluster::shared(Block& block, unsigned address, int bytes) {
  require(address % bytes == 0, "misaligned a shared access");
  require(
      address >= window_start && address - window_start + std::size_t(bytes) <= block.memory.size(),
      "went out of bounds in shared memory");
  return &block.memory[address - window_start];
}

void Cluster::copy_async(unsigned to, const void* from, int bytes) {
  threads_[fibers_.current()].copies.push_back({shared(to, bytes), global(from, bytes), bytes});
}

void Cluster::await_copies() {
  std::vector<Copy>& copies = threads_[fibers_.current()].copies;
  for (const Copy& copy : copies) std::memcpy(copy.to, copy.from, copy.bytes);
  copies.clear();
}

void Cluster::open_mailbox(unsigned mailbox) {
  shared(mailbox, 8);
  own_block().mailboxes[mailbox] = {};
}

Cluster::Mailbox& Cluster::mailbox_of(Block& block, unsigned address) {
  require(block.mailboxes.contains(address), "used a mailbox that is not open");
  return block.mailboxes[address];
}

void Cluster::deliver(Mailbox& mailbox, int bytes) {
  mailbox.missing_bytes -= bytes;
  if (!mailbox.expects) return;
  require(mailbox.missing_bytes >= 0, "brought more mail than a round expects");
  if (mailbox.missing_bytes > 0) return;
  fibers_.arrive(mailbox.gate);
  mailbox = {.round = mailbox.round + 1};
}

void Cluster::expect_mail(unsigned mailbox, int bytes) {
  Mailbox& own = mailbox_of(own_block(), mailbox);
  require(!own.expects, "expected mail twice in a round");
  own.expects = true;
  deliver(own, -bytes);
}

void Cluster::close_mailbox(unsigned mailbox) {
  require(!mailbox_of(own_block(), mailbox).expects, "closed a mailbox that still expects mail");
  own_block().mailboxes.erase(mailbox);
}

void Cluster::arrive_at_cluster() {
  const std::size_t meeting = threads_[fibers_.current()].cluster_meetings;
  if (meeting == cluster_barriers_.size())
    cluster_barriers_.push_back({static_cast<int>(threads_.size()), {}});
  fibers_.arrive(cluster_barriers_[meeting]);
}

void Cluster::await_cluster() {
  fibers_.wait(cluster_barriers_.at(threads_[fibers_.current()].cluster_meetings++));
}

void Cluster::send(int rank, unsigned to, unsigned mailbox, const void* data, int bytes) {
  require(rank >= 0 && rank < source_.cluster, "sent beyond its cluster");
  Block& block = blocks_[rank];
  Mailbox& theirs = mailbox_of(block, mailbox);
  require(block.finished_threads < source_.threads, "sent to a block that has ended");
  std::memcpy(shared(block, to, bytes), data, bytes);
  deliver(theirs, bytes);
}

void Cluster::await_mailbox(unsigned mailbox, unsigned round) {
  Mailbox& own = mailbox_of(own_block(), mailbox);
  require(own.round - round <= 1, "waited for a round that a mailbox cannot tell from another");
  if (own.round == round) fibers_.wait(own.gate);
}

}  // namespace softlight::emulation
