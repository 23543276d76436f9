// A kernel that the driver has loaded. It runs in any context of its device.
#pragma once

#include <array>

#include "cuda/gpu.hpp"
#include "cuda/jit/contexts.hpp"
#include "cuda/jit/nvrtc.hpp"

namespace softlight::cuda::jit {

inline constexpr int largest_portable_cluster = 8;

/// Its code is never unloaded, since a captured graph may outlive this object.
class SystemKernel final : public Kernel {
 public:
  SystemKernel(DeviceContexts& contexts, Target target, const KernelSource& source);

  void launch(std::int64_t blocks, const void* arguments, void* stream) const override;

  /// The largest cluster of this kernel's blocks on `stream`, whose context must be current.
  [[nodiscard]] int largest_cluster(StreamHandle stream) const;

 private:
  void set(int attribute, int value) const;
  [[nodiscard]] LaunchConfig configure(std::int64_t blocks, StreamHandle stream) const;
  [[nodiscard]] bool may_start_early(StreamHandle stream) const;

  const Driver& driver_ = driver();
  DeviceContexts& contexts_;
  unsigned threads_;
  unsigned shared_bytes_;
  bool starts_early_;
  /// The attribute for an early start comes last, so that a launch can leave it out.
  std::array<LaunchAttribute, 2> attributes_;
  unsigned attribute_count_ = 0;
  KernelHandle kernel_ = nullptr;
  /// Valid until the device is reset, that is, while the primary context has this id.
  FunctionHandle in_primary_ = nullptr;
  ContextId primary_id_ = 0;
};

}  // namespace softlight::cuda::jit
