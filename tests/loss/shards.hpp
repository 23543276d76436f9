// Runs a call shard by shard, on views into the arrays of the whole call.
#pragma once

#include <functional>
#include <map>

#include "loss/executor.hpp"
#include "support/backend.hpp"

namespace softlight::test {

using Views = std::map<Role, View>;

/// Checks, and throws otherwise, that a partial step writes nothing else, and that all shards give
/// the same bits for what belongs to a whole row.
class Shards {
 public:
  /// Says whether the array in a role has a value for each element, and so is cut like x.
  using IsCut = std::function<bool(Role)>;
  /// Makes the request of shard `index`. It may place further arrays.
  using MakeRequest = std::function<Request(std::size_t index, const Views&, const Shard&)>;

  Shards(Executor& executor, const DenseCall& call, Shape widths, IsCut is_cut);

  /// The shard's share of `views`, and its place in the row.
  [[nodiscard]] Views cut(std::size_t index, Views views) const;
  [[nodiscard]] Shard shard(std::size_t index) const;

  /// Gives the partial results of all shards.
  HostArray run_partial_steps(HostArrays& arrays, std::int64_t size, const MakeRequest& make);
  /// Finishing steps, or without `partials`, a loss's backward calls.
  void run_last_steps(HostArrays& arrays, HostArray* partials, const MakeRequest& make);

  [[nodiscard]] const std::string& route() const { return route_; }

 private:
  Views place(std::size_t index, HostArrays& arrays);
  void run(std::size_t index, const Request& request);

  Executor& executor_;
  Shape widths_;
  IsCut is_cut_;
  std::int64_t total_;
  int axes_after_;
  std::string route_;
};

/// Runs dense operations with `run_sharded`.
class ShardedBackend : public Backend {
 public:
  ShardedBackend(Executor& executor, Shape widths)
      : executor_(executor), widths_(std::move(widths)) {}
  std::optional<std::string> run(const DenseCall& call, HostArrays& arrays) override;

 private:
  Executor& executor_;
  Shape widths_;
};

Views views_of(HostArrays& arrays);

/// Whether an option or summed gradient in this role broadcasts to x.
bool is_element_option(Role role);

}  // namespace softlight::test
