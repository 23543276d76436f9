// What a kernel compiled for the host may ask of the emulated GPU. It includes no standard header,
// which keeps each kernel's compile short.
#pragma once

namespace softlight::emulation {

class Machine {
 public:
  virtual unsigned thread_index() = 0;
  virtual unsigned block_index() = 0;
  virtual void sync_block() = 0;
  virtual double shuffle_xor(double value, int mask) = 0;
  /// Offers `value` to the warp, and returns the values of all 32 lanes. They stay valid until this
  /// thread's next offer or shuffle.
  virtual const double* offer(double value) = 0;

  /// Each returns the place to read or write, once it has checked alignment and bounds.
  virtual void* global(const void* address, int bytes) = 0;
  virtual void* shared(unsigned address, int bytes) = 0;
  virtual unsigned shared_base() = 0;
  virtual void copy_async(unsigned to, const void* from, int bytes) = 0;
  virtual void await_copies() = 0;

  virtual void open_mailbox(unsigned mailbox) = 0;
  virtual void expect_mail(unsigned mailbox, int bytes) = 0;
  virtual void arrive_at_cluster() = 0;
  virtual void await_cluster() = 0;
  virtual void send(int rank, unsigned to, unsigned mailbox, const void* data, int bytes) = 0;
  virtual void close_mailbox(unsigned mailbox) = 0;
  virtual void await_mailbox(unsigned mailbox, unsigned round) = 0;

 protected:
  ~Machine() = default;
};

/// What a compiled kernel exports under its own name. It runs one CUDA thread.
using Entry = void(Machine* machine, const void* arguments);

}  // namespace softlight::emulation
