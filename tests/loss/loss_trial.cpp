#include "loss/loss_trial.hpp"

#include <algorithm>
#include <stdexcept>

#include "support/trial.hpp"

namespace softlight::test {
namespace {

/// The 16-byte packs of row-major logits that hold nothing but ignored rows.
Stretches ignored_stretches(const LossCase& call, const HostArrays& arrays) {
  const HostArray& logits = arrays.at(Role::x);
  const std::size_t row_bytes = call.scores.shape.back() * format_of(logits.dtype()).bytes;
  Stretches stretches;
  std::size_t first = logits.first_byte();
  const auto unread_rows = call.has(Role::row_mask) ? masked_rows : ignored_rows;
  for (const bool ignored : unread_rows(call, arrays)) {
    if (ignored) stretches.emplace_back((first + 15) / 16 * 16, (first + row_bytes) / 16 * 16);
    first += row_bytes;
  }
  return stretches;
}

/// One run of a trial.
class Run {
 public:
  Run(const LossCase& call, HostArrays& arrays, Executor& executor, Stretches hidden)
      : call_(call), arrays_(arrays), executor_(executor), hidden_(std::move(hidden)) {
    if (call.shards.empty()) return;
    shards_.emplace(executor, call.scores, call.shards, [&call](Role role) {
      if (role == Role::target) return call.targets == Targets::probabilities;
      return role == Role::x || role == Role::dx || is_element_option(role);
    });
  }

  void forward() {
    const std::int64_t size = state_size();
    states_.assign(std::max<std::size_t>(call_.shards.size(), 1),
                   {DType::f64, {size}, {.offset = 1}});
    if (!shards_) return run_whole(false);
    HostArray partials = shards_->run_partial_steps(arrays_, size, maker(false));
    for (const HostArray& state : states_) {
      if (state.unwritten() != size) throw std::logic_error("a partial step wrote the state");
    }
    shards_->run_last_steps(arrays_, &partials, maker(false));
  }

  void backward() {
    const std::vector<HostArray> left = states_;
    if (shards_) {
      shards_->run_last_steps(arrays_, nullptr, maker(true));
    } else {
      run_whole(true);
    }
    for (std::size_t index = 0; index < states_.size(); ++index) {
      if (!left[index].guards_intact())
        throw std::logic_error("bytes beside the state were written");
      if (!left[index].same_bytes(states_[index])) throw std::logic_error("the state was changed");
    }
  }

  void both_ways() { run_whole(true); }

  [[nodiscard]] std::string route() const { return shards_ ? shards_->route() : route_; }

 private:
  std::int64_t state_size() {
    const auto size_of = [&](const Views& views, const std::optional<Shard>& shard) {
      LossRequest request = make_request(call_, views, false);
      request.options.shard = shard;
      const LossArrays inputs{.logits = request.arrays.logits, .target = request.arrays.target};
      return loss_state_size(request.loss, inputs, request.options);
    };
    if (!shards_) return size_of(views_of(arrays_), std::nullopt);
    Shape sizes;
    for (std::size_t index = 0; index < call_.shards.size(); ++index) {
      sizes.push_back(size_of(shards_->cut(index, views_of(arrays_)), shards_->shard(index)));
      if (sizes.back() != sizes[0])
        throw std::logic_error("loss_state_size differs between shards");
    }
    return sizes[0];
  }

  LossRequest request_of(std::size_t index, const Views& views, bool backward) {
    LossRequest request = make_request(call_, views, backward);
    if (!call_.forward_only && !call_.one_pass)
      request.arrays.state = executor_.place(states_[index]);
    return request;
  }

  Shards::MakeRequest maker(bool backward) {
    return [=, this](std::size_t index, const Views& views, const Shard& shard) -> Request {
      LossRequest request = request_of(index, views, backward);
      request.options.shard = shard;
      return request;
    };
  }

  void run_whole(bool backward) {
    Views views;
    for (auto& [role, array] : arrays_) {
      views.emplace(role, executor_.place(array, role == Role::x ? hidden_ : Stretches{}));
    }
    route_ += backward ? "\nbackward: " : "\nforward: ";
    route_ += executor_.run(request_of(0, views, backward));
  }

  const LossCase& call_;
  HostArrays& arrays_;
  Executor& executor_;
  Stretches hidden_;
  std::optional<Shards> shards_;
  std::vector<HostArray> states_;
  std::string route_;
};

}  // namespace

bool same_bits(const LossOutcome& left, const LossOutcome& right) {
  return std::ranges::equal(left.outputs, right.outputs, [](const auto& one, const auto& other) {
    return same_bits(one.second, other.second);
  });
}

LossRequest make_request(const LossCase& call, Views views, bool backward) {
  std::erase_if(views, [&](const auto& entry) {
    return !call.one_pass &&
           (backward ? is_forward_only(entry.first) : is_backward_only(entry.first));
  });
  const auto view = [&](Role role) {
    return views.contains(role) ? std::optional(views.at(role)) : std::nullopt;
  };
  LossRequest request{call.loss,
                      {.logits = view(Role::x),
                       .target = view(Role::target),
                       .out = view(Role::out),
                       .entropy = view(Role::entropy),
                       .grad = view(Role::grad),
                       .grad_entropy = view(Role::grad_entropy),
                       .dx = view(backward && call.scores.in_place ? Role::x : Role::dx)},
                      call.options};
  const bool is_log_probs = call.loss == Loss::log_probs;
  if (backward)
    request.loss = is_log_probs ? Loss::log_probs_backward : Loss::cross_entropy_backward;
  if (call.one_pass) request.loss = Loss::cross_entropy_with_gradient;
  if (is_log_probs) request.options.reduction = LossOptions{}.reduction;
  request.options.scores = make_arguments(call.scores, views).options;
  request.options.weight = view(Role::weight);
  request.options.row_mask = view(Role::row_mask);
  request.options.entropy = call.has(Role::entropy);
  return request;
}

LossTrial::LossTrial(LossCase call)
    : call_(std::move(call)), arrays_(make_arrays(call_)), expected_(expected_of(call_, arrays_)) {}

LossOutcome LossTrial::run(Executor& executor, bool hides_ignored) const {
  LossOutcome outcome;
  HostArrays arrays = arrays_;
  HostArrays before = arrays_;
  const auto judge = [&](bool backward) {
    for (const auto& [holder, array] : arrays) {
      const Role role = holder == Role::x && call_.scores.in_place ? Role::dx : holder;
      if (is_output(role) && (call_.one_pass || is_backward_only(role) == backward)) {
        outcome.fault += faults_of_output(role, array, expected_);
        outcome.outputs[role] = array.values();
      } else if (!array.same_bytes(before.at(holder))) {
        outcome.fault += name_of(holder) + std::string(" was changed\n");
      }
    }
  };
  Run run(call_, arrays, executor, hides_ignored ? ignored_stretches(call_, arrays_) : Stretches{});
  try {
    call_.one_pass ? run.both_ways() : run.forward();
    judge(false);
    if (!call_.forward_only && !call_.one_pass) {
      before = arrays;
      run.backward();
      judge(true);
    }
  } catch (const std::exception& error) {
    outcome.fault += error.what() + std::string("\n");
  }
  outcome.route = run.route();
  if (!outcome.fault.empty()) outcome.fault += "in " + text_of(call_) + outcome.route;
  return outcome;
}

}  // namespace softlight::test
