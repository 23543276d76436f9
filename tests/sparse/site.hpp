// Where sparse calls run: the CPU on one instruction set, the emulated GPU or a real one.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "cpu/backend.hpp"
#include "cuda/runner.hpp"
#include "families/sparse/calls.hpp"
#include "families/sparse/cuda/tuning.hpp"
#include "sparse/structure.hpp"
#include "support/mirror.hpp"

namespace softlight::test {

class Site {
 public:
  explicit Site(const cpu::InstructionSet& set, const Context& context = {});
  /// By default an emulated one gets small tiles, so that small inputs cross many, and a real one
  /// is as the public API has it.
  explicit Site(std::unique_ptr<Accelerator> accelerator,
                const std::optional<cuda::segmented::Tuning>& tuning = std::nullopt);

  [[nodiscard]] bool is_cpu() const { return !accelerator_; }

 private:
  friend class Stage;

  Context context_;
  std::unique_ptr<Accelerator> accelerator_;
  std::unique_ptr<cuda::Runner> runner_;
  std::unique_ptr<sparse::Backend> backend_;
};

/// The guarded arrays of a few calls on a site. After each, inputs must be unchanged and guards
/// whole; the workspace is exactly as large as was asked for.
class Stage {
 public:
  explicit Stage(Site& site) : site_(site) {}

  ConstView input(HostArray array) { return add(std::move(array), false); }
  View output(HostArray array) { return add(std::move(array), true); }
  Pattern pattern(const Structure& structure, const Shape& dense_shape = {});

  Pattern prepare(const Pattern& pattern, std::int64_t dim);
  void run(const sparse::SparseCall& call);

  /// As the last call left it.
  [[nodiscard]] const HostArray& array(const ConstView& view) const;

 private:
  struct Held {
    HostArray array;
    std::optional<HostArray> original = std::nullopt;  // of an input
    std::optional<Mirror> mirror = std::nullopt;
    const void* data = nullptr;
  };

  View add(HostArray array, bool is_output);
  template <class Work>
  void launch(std::size_t workspace, const Work& work);

  Site& site_;
  std::list<Held> held_;
};

}  // namespace softlight::test
