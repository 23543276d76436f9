// The primitives that a device supplies. src/families/sparse/calls.cpp builds every call from them.
#pragma once

#include <cstddef>
#include <memory>

#include "core/workspace.hpp"
#include "families/sparse/problem.hpp"
#include "softlight/sparse.hpp"

namespace softlight::sparse {

/// A Backend is made for each call, and knows its stream or threads. A primitive first takes its
/// scratch memory, then returns if the run is dry. Its bits are the same on every run.
///
/// A GPU cannot raise for bad contents. There, an entry with a bad coordinate gets NaN in `out`, as
/// do those around falling offsets or falling sorted keys, and nothing is read out of bounds.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws for bad contents, if the device can do so without a stall. It sees a whole pattern
  /// before any other primitive sees a part of it, unless that pattern comes with its groups.
  /// The last pattern that it sees before `normalise` is the one with the segments.
  /// `rising`: each key must be above the one before.
  virtual void check(const Keys& /*keys*/, bool /*rising*/, const char* /*name*/) {}

  /// The bytes that `group` writes. They depend only on the sizes and types in `keys`.
  [[nodiscard]] virtual std::size_t groups_size(const Keys& keys) const = 0;
  /// Sorts the entries stably by key, and leaves in `groups` whatever the other primitives want.
  /// The bytes must work at another address too.
  virtual void group(const Keys& keys, void* groups, Scratch scratch) = 0;

  /// The keys need be neither sorted nor grouped.
  virtual void normalise(const SegmentProblem& problem, Scratch scratch) = 0;
  /// The dense kernels, for a problem with at least one row.
  virtual void dense(const Problem& problem, Scratch scratch) = 0;

  virtual void match(const MatchProblem& problem, Scratch scratch) = 0;
  virtual void gather(const GatherProblem& problem, Scratch scratch) = 0;
  virtual void distinct(const DistinctProblem& problem, Scratch scratch) = 0;
};

std::unique_ptr<Backend> cpu_backend(const Context& context);
std::unique_ptr<Backend> cuda_backend(const Context& context);

}  // namespace softlight::sparse
