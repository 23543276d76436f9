#include "cuda/recent.hpp"

#include <algorithm>
#include <bit>

#include "core/checks.hpp"
#include "cuda/planner.hpp"

namespace softlight::cuda {
namespace {

constexpr int most_axes = 5;
/// A plan depends on an address only through its remainder by this.
constexpr std::uintptr_t alignment = 128;

/// A structured binding, so that adding an option breaks the build until it is handled here.
bool is_plain(const Options& options) {
  const auto& [dim, scale, temperature, accumulate, empty, batch_invariant, lse, grad_lse, softcap,
               bias, row_temperature, sink, row_sink, mask, lengths, causal, window, diagonal,
               dropout, seed, undropped, grad_bias, grad_sink, grad_temperature, sink_probability,
               saved_sink_probability] = options;
  return dim.list().size() == 1 && !lse && !grad_lse && !softcap && !bias[0] && !bias[1] &&
         !row_temperature && !sink && !row_sink && !mask && !lengths && !causal && !window &&
         !diagonal && dropout == 0 && seed.index() == 0 && !undropped && !grad_bias[0] &&
         !grad_bias[1] && !grad_sink && !grad_temperature && !sink_probability &&
         !saved_sink_probability;
}

std::uintptr_t address_of(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

/// The addresses of `source`, `grad` and `out`; 0 for an absent one.
using Addresses = std::array<std::uintptr_t, ops::main_operand_count>;

/// In bytes from an array's address, modulo 2^64.
struct Extent {
  Extent() = default;
  Extent(const ConstView& view, const Buffer& buffer)
      : start(address_of(buffer.data) - address_of(view.data)) {
    const CheckedView checked("an array", view);
    first = static_cast<std::uintptr_t>(checked.first_byte);
    end = static_cast<std::uintptr_t>(checked.end_byte);
  }

  std::uintptr_t start = 0;  // of its buffer in the problem
  std::uintptr_t first = 0;
  std::uintptr_t end = 0;
};

}  // namespace

/// All that the checks and the plan of a plain call depend on, but for how far apart its arrays
/// lie.
class RecentCalls::Form {
 public:
  Form(Operation operation, bool from_y, const Addresses& at, const Options& options, int device) {
    add(packed(operation, from_y, at[ops::source] == at[ops::out], at[ops::grad] == at[ops::out],
               options.accumulate, options.empty, options.batch_invariant));
    add(device);
    add(options.dim.list()[0]);
    add(std::bit_cast<std::int64_t>(options.scale));
    add(std::bit_cast<std::int64_t>(options.temperature));
  }

  template <class Void>
  [[nodiscard]] bool add(const BasicView<Void>& view) {
    if (view.shape.size() > most_axes || view.strides.size() > most_axes) return false;
    const std::uintptr_t address = address_of(view.data);
    add(packed(view.dtype, view.shape.size(), view.strides.size(), address % alignment));
    for (const std::int64_t size : view.shape) add(size);
    for (const std::int64_t stride : view.strides) add(stride);
    return address != 0;
  }

  bool operator==(const Form& other) const {
    return digest_ == other.digest_ &&
           std::equal(words_.data(), words_.data() + size_, other.words_.data(),
                      other.words_.data() + other.size_);
  }

 private:
  template <class... Bytes>
  static std::int64_t packed(Bytes... bytes) {
    std::uint64_t word = 0;
    ((word = word << 8 | static_cast<std::uint8_t>(bytes)), ...);
    return static_cast<std::int64_t>(word);
  }

  void add(std::int64_t word) {
    words_[size_++] = word;
    digest_ = std::rotl(digest_, 7) ^ static_cast<std::uint64_t>(word);
  }

  int size_ = 0;
  std::uint64_t digest_ = 0;
  std::array<std::int64_t, 5 + ops::main_operand_count * (1 + 2 * most_axes)> words_;
};

struct RecentCalls::PlannedCall {
  Form form;
  Problem problem;
  const Runner* runner = nullptr;  // the one that the plan was made for
  Plan plan = {};
  std::array<Extent, ops::main_operand_count> extents = {};

  /// Moves the call to these addresses. Returns false if they need the full overlap check.
  [[nodiscard]] bool move_to(const Addresses& at) {
    const std::uintptr_t out = at[ops::out];
    for (const ops::Operand input : {ops::source, ops::grad}) {
      if (at[input] != out && at[input] + extents[input].end > out + extents[ops::out].first &&
          out + extents[ops::out].end > at[input] + extents[input].first) {
        return false;
      }
    }
    for (int operand = 0; operand < ops::main_operand_count; ++operand) {
      problem.buffers[operand].data = std::bit_cast<void*>(at[operand] + extents[operand].start);
    }
    return true;
  }
};

RecentCalls::RecentCalls(FindRunner find_runner) : find_runner_(find_runner) {}
RecentCalls::~RecentCalls() = default;

RecentCalls::PlannedCall* RecentCalls::find(const Form& form) {
  for (const std::unique_ptr<PlannedCall>& call : calls_) {
    if (call && call->form == form) return call.get();
  }
  return nullptr;
}

bool RecentCalls::run(Operation operation, const Arrays& arrays, const Options& options,
                      const Context& context) {
  const auto& [x, y, grad, out] = arrays;
  if (operation == Operation::logsumexp || operation == Operation::logsumexp_backward ||
      !is_plain(options) || !out || x.has_value() == y.has_value()) {
    return false;
  }
  const ConstView& source = x ? *x : y.value();
  const Addresses at{address_of(source.data), grad ? address_of(grad->data) : 0,
                     address_of(out->data)};
  Form form(operation, y.has_value(), at, options, context.device.index);
  if (!form.add(source) || !form.add(*out) || (grad && !form.add(*grad))) return false;

  PlannedCall* call = find(form);
  if (call == nullptr) {
    // NOLINTNEXTLINE(modernize-make-unique): that would copy the problem
    std::unique_ptr<PlannedCall> fresh(
        new PlannedCall{form, make_problem(operation, arrays, options)});
    if (fresh->problem.rows == 0) return true;
    const Buffers& buffers = fresh->problem.buffers;
    fresh->extents = {Extent(source, buffers[ops::source]),
                      grad ? Extent(*grad, buffers[ops::grad]) : Extent(),
                      Extent(*out, buffers[ops::out])};
    call = fresh.get();
    calls_[oldest_++ % calls_.size()] = std::move(fresh);
  } else if (!call->move_to(at)) {
    return false;
  }
  // The same call may come in another CUDA context, with other limits.
  Runner& runner = find_runner_(context);
  if (call->runner != &runner) {
    call->plan = make_plan(call->problem, runner.device());
    call->runner = &runner;
  }
  runner.run(call->problem, call->plan, context);
  return true;
}

}  // namespace softlight::cuda
