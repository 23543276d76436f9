#include "loss/shards.hpp"

#include <cstring>
#include <numeric>
#include <stdexcept>

#include "loss/loss_case.hpp"

namespace softlight::test {
namespace {

void require(bool holds, const std::string& complaint) {
  if (!holds) throw std::logic_error(complaint);
}

}  // namespace

Views views_of(HostArrays& arrays) {
  Views views;
  for (auto& [role, array] : arrays) views.emplace(role, array.view());
  return views;
}

bool is_element_option(Role role) {
  const Role input = argument_of(role).value_or(role);
  return input == Role::bias || input == Role::second_bias || input == Role::mask;
}

Shards::Shards(Executor& executor, const DenseCall& call, Shape widths, IsCut is_cut)
    : executor_(executor),
      widths_(std::move(widths)),
      is_cut_(std::move(is_cut)),
      total_(call.shape[axis_of(call)]),
      axes_after_(static_cast<int>(call.shape.size()) - 1 - axis_of(call)) {
  require(shard(widths_.size()).start == total_, "the shards do not make up the row");
}

Shard Shards::shard(std::size_t index) const {
  return {std::accumulate(widths_.begin(), widths_.begin() + index, std::int64_t{0}), total_};
}

Views Shards::cut(std::size_t index, Views views) const {
  for (auto& [role, view] : views) {
    const int axis = view.shape.size() - 1 - axes_after_;
    if (!is_cut_(role) || axis < 0 || view.shape[axis] != total_) continue;
    Shape shape(view.shape.begin(), view.shape.end());
    shape[axis] = widths_[index];
    view.shape = Dims(shape);
    if (count_of(shape) == 0) continue;
    view.data = static_cast<std::byte*>(view.data) +
                shard(index).start * view.strides[axis] * format_of(view.dtype).bytes;
  }
  return views;
}

Views Shards::place(std::size_t index, HostArrays& arrays) {
  Views views;
  for (auto& [role, array] : arrays) views.emplace(role, executor_.place(array));
  return cut(index, std::move(views));
}

void Shards::run(std::size_t index, const Request& request) {
  route_ += "\nshard " + std::to_string(index) + " of " + text_of(widths_) + ": ";
  try {
    route_ += executor_.run(request);
  } catch (const std::runtime_error& error) {
    if (dynamic_cast<const Error*>(&error) != nullptr) throw;
    throw std::runtime_error(error.what() + route_);
  }
}

HostArray Shards::run_partial_steps(HostArrays& arrays, std::int64_t size,
                                    const MakeRequest& make) {
  const HostArrays before = arrays;
  HostArray partials(DType::f64, {std::ssize(widths_), size}, {.offset = 1});
  for (std::size_t index = 0; index < widths_.size(); ++index) {
    HostArray partial(DType::f64, {size}, {.offset = 1});
    Shard step = shard(index);
    step.partial = executor_.place(partial);
    run(index, make(index, place(index, arrays), step));
    require(partial.guards_intact(), "bytes beside the partial result were written" + route_);
    std::memcpy(static_cast<double*>(partials.view().data) + index * size, partial.view().data,
                size * sizeof(double));
  }
  for (const auto& [role, array] : arrays) {
    require(array.same_bytes(before.at(role)),
            "a partial step changed " + (name_of(role) + route_));
  }
  return partials;
}

void Shards::run_last_steps(HostArrays& arrays, HostArray* partials, const MakeRequest& make) {
  HostArrays blank = arrays;
  std::erase_if(blank,
                [&](const auto& entry) { return !is_output(entry.first) || is_cut_(entry.first); });
  const std::optional<HostArray> gathered = partials ? std::optional(*partials) : std::nullopt;
  HostArrays previous;
  for (std::size_t index = 0; index < widths_.size(); ++index) {
    for (const auto& [role, array] : blank) arrays.at(role) = array;
    Shard step = shard(index);
    if (partials != nullptr) step.partials = executor_.place(*partials);
    run(index, make(index, place(index, arrays), step));
    for (const auto& [role, array] : blank) {
      require(index == 0 || same_bits(arrays.at(role).values(), previous.at(role).values()),
              "the last two shards differ in " + (name_of(role) + route_));
      require(arrays.at(role).guards_intact(),
              "bytes were written beside " + (name_of(role) + route_));
      previous.insert_or_assign(role, arrays.at(role));
    }
  }
  require(!gathered || gathered->same_bytes(*partials),
          "the partial results were changed" + route_);
}

std::optional<std::string> ShardedBackend::run(const DenseCall& call, HostArrays& arrays) {
  Shards shards(executor_, call, widths_, [&](Role role) {
    if (role == Role::out) return call.form.operation != Operation::logsumexp;
    if (role == Role::grad) return call.form.operation != Operation::logsumexp_backward;
    return role == Role::x || role == Role::y || is_element_option(role);
  });
  std::int64_t size = 0;
  for (std::size_t index = 0; index < widths_.size(); ++index) {
    const Arguments cut = make_arguments(call, shards.cut(index, views_of(arrays)));
    const std::int64_t own = partial_size(cut.operation, cut.arrays, cut.options);
    require(index == 0 || own == size, "partial_size differs between shards");
    size = own;
  }
  const auto make = [&](std::size_t, const Views& views, const Shard& shard) -> Request {
    return ShardRequest{make_arguments(call, views), shard};
  };
  HostArray partials = shards.run_partial_steps(arrays, size, make);
  shards.run_last_steps(arrays, &partials, make);
  return shards.route();
}

}  // namespace softlight::test
