#include "capi/arguments.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <string>

namespace softlight::c_abi {
namespace {

static_assert(SL_MAX_RANK == max_rank);
// `causal` is this wide so that no padding follows it. An older library requires the bytes that it
// does not know to be zero, and padding need not be.
static_assert(sizeof(sl_options::causal) == alignof(sl_options));

constexpr std::size_t largest_struct = 4096;

Dims to_dims(const std::int64_t* values, std::int32_t count) {
  return values == nullptr ? Dims{} : Dims(std::span(values, count));
}

std::string member(const char* owner, const char* name) {
  return owner == nullptr ? name : std::string(owner) + "->" + name;
}

template <class Value>
std::optional<Value> optional_value(const Value* value) {
  return value == nullptr ? std::nullopt : std::optional(*value);
}

std::optional<Window> optional_window(const sl_window* window) {
  if (window == nullptr) return std::nullopt;
  return Window{.left = window->left, .right = window->right};
}

Axes to_axes(const sl_options& options) {
  if (options.dim_count == SL_ALL_AXES) return Axes::all();
  if (!is_up_to(options.dim_count, max_rank)) {
    refuse(ErrorKind::value, "options->dim_count", options.dim_count,
           "up to " + std::to_string(max_rank) + " axes, or SL_ALL_AXES, are allowed");
  }
  return to_dims(options.dim, options.dim_count);
}

}  // namespace

void refuse(ErrorKind kind, const std::string& name, std::int64_t value,
            const std::string& allowed) {
  throw Error(kind, name + " is " + std::to_string(value) + "; " + allowed);
}

void overlay(const void* given, std::span<std::byte> known, const char* name,
             const char* initialiser) {
  const auto* bytes = static_cast<const unsigned char*>(given);
  std::size_t size = 0;
  std::memcpy(&size, bytes, sizeof size);
  if (size == 0 || size > largest_struct || size % alignof(std::size_t) != 0) {
    throw Error(ErrorKind::value, std::string(name) + "->size is " + std::to_string(size) +
                                      "; it must be the struct's size: start from " + initialiser);
  }
  const std::size_t shared = std::min(size, known.size());
  if (std::any_of(bytes + shared, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    throw Error(ErrorKind::value, std::string(name) + " sets a member that softlight " + version() +
                                      " does not have; it needs a newer release");
  }
  std::memcpy(known.data(), bytes, shared);
}

void require(bool given, const char* name) {
  if (!given) throw Error(ErrorKind::value, std::string(name) + " is NULL; it is required");
}

Dims to_shape(std::int32_t rank, const std::int64_t* shape, const char* owner) {
  if (!is_up_to(rank, max_rank)) {
    refuse(ErrorKind::value, member(owner, "rank"), rank,
           "0 to " + std::to_string(max_rank) + " are allowed");
  }
  if (rank > 0 && shape == nullptr) require(false, member(owner, "shape").c_str());
  return to_dims(shape, rank);
}

View to_view(const sl_view& view, const char* name) {
  if (!is_up_to(view.dtype, DType::i64)) {
    refuse(ErrorKind::type, member(name, "dtype"), view.dtype, "SL_F16 to SL_I64 are allowed");
  }
  const Dims shape = to_shape(view.rank, view.shape, name);
  return {const_cast<void*>(view.data), static_cast<DType>(view.dtype), shape,
          to_dims(view.strides, view.rank)};
}

std::optional<View> optional_view(const sl_view* view, const char* name) {
  return view == nullptr ? std::nullopt : std::optional(to_view(*view, name));
}

Seed to_seed(const sl_seed& seed) {
  if (seed.philox != nullptr && seed.array != nullptr) {
    throw Error(ErrorKind::value, "seed has both philox and array; one of them is allowed");
  }
  if (seed.philox != nullptr)
    return Philox{.seed = seed.philox->seed, .offset = seed.philox->offset};
  if (seed.array != nullptr) return ConstView(to_view(*seed.array, "seed.array"));
  return {};
}

Operation to_operation(sl_operation operation) {
  if (!is_up_to(operation, Operation::logsumexp_backward)) {
    refuse(ErrorKind::value, "operation", operation,
           "SL_SOFTMAX to SL_LOGSUMEXP_BACKWARD are allowed");
  }
  return static_cast<Operation>(operation);
}

Reduction to_reduction(std::int32_t reduction) {
  if (!is_up_to(reduction, Reduction::none)) {
    refuse(ErrorKind::value, "options->reduction", reduction,
           "SL_REDUCTION_MEAN, SL_REDUCTION_SUM and SL_REDUCTION_NONE are allowed");
  }
  return static_cast<Reduction>(reduction);
}

Arrays to_arrays(const sl_arrays* given) {
  require(given != nullptr, "arrays");
  const sl_arrays arrays = read_sized(given, SL_ARRAYS_INIT, "arrays", "SL_ARRAYS_INIT");
  return {.x = optional_view(arrays.x, "x"),
          .y = optional_view(arrays.y, "y"),
          .grad = optional_view(arrays.grad, "grad"),
          .out = optional_view(arrays.out, "out")};
}

Options to_options(const sl_options* given) {
  const sl_options options = read_sized(given, SL_OPTIONS_INIT, "options", "SL_OPTIONS_INIT");
  if (!is_up_to(options.empty, Empty::nan)) {
    refuse(ErrorKind::value, "options->empty", options.empty,
           "SL_EMPTY_ZERO and SL_EMPTY_NAN are allowed");
  }
  return {.dim = to_axes(options),
          .scale = options.scale,
          .temperature = options.temperature,
          .accumulate = options.accumulate != 0,
          .empty = static_cast<Empty>(options.empty),
          .batch_invariant = options.batch_invariant != 0,
          .lse = optional_view(options.lse, "lse"),
          .grad_lse = optional_view(options.grad_lse, "grad_lse"),
          .softcap = options.softcap == 0 ? std::nullopt : std::optional(options.softcap),
          .bias = {optional_view(options.bias[0], "bias[0]"),
                   optional_view(options.bias[1], "bias[1]")},
          .row_temperature = optional_view(options.row_temperature, "row_temperature"),
          .sink = optional_value(options.sink),
          .row_sink = optional_view(options.row_sink, "row_sink"),
          .mask = optional_view(options.mask, "mask"),
          .lengths = optional_view(options.lengths, "lengths"),
          .causal = options.causal != 0,
          .window = optional_window(options.window),
          .diagonal = optional_value(options.diagonal),
          .dropout = options.dropout,
          .seed = to_seed(options.seed),
          .undropped = optional_view(options.undropped, "undropped"),
          .grad_bias = {optional_view(options.grad_bias[0], "grad_bias[0]"),
                        optional_view(options.grad_bias[1], "grad_bias[1]")},
          .grad_sink = optional_view(options.grad_sink, "grad_sink"),
          .grad_temperature = optional_view(options.grad_temperature, "grad_temperature"),
          .sink_probability = optional_view(options.sink_probability, "sink_probability"),
          .saved_sink_probability =
              optional_view(options.saved_sink_probability, "saved_sink_probability")};
}

Shard to_shard(const sl_shard* given) {
  require(given != nullptr, "shard");
  const sl_shard shard = read_sized(given, SL_SHARD_INIT, "shard", "SL_SHARD_INIT");
  return {.start = shard.start,
          .total = shard.total,
          .partial = optional_view(shard.partial, "partial"),
          .partials = optional_view(shard.partials, "partials")};
}

Context to_context(const sl_context* given) {
  const sl_context context = read_sized(given, SL_CONTEXT_INIT, "context", "SL_CONTEXT_INIT");
  if (!is_up_to(context.device.kind, Device::Kind::cuda)) {
    refuse(ErrorKind::value, "context->device.kind", context.device.kind,
           "SL_CPU and SL_CUDA are allowed");
  }
  return {.device = {.kind = static_cast<Device::Kind>(context.device.kind),
                     .index = context.device.index},
          .stream = context.stream,
          .workspace = {.data = context.workspace.data,
                        .size = context.workspace.size,
                        .allocate = context.workspace.allocate,
                        .user = context.workspace.user},
          .threads = context.threads,
          .parallel_for = {.run = context.parallel_for.run, .user = context.parallel_for.user}};
}

}  // namespace softlight::c_abi
