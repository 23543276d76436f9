#include "core/checks.hpp"

#include <array>
#include <bit>
#include <charconv>

#include "core/dtype.hpp"

namespace softlight {
namespace {

constexpr std::int64_t max_elements = std::int64_t{1} << 62;

}  // namespace

int class_axis(const char* name, const Dims& shape, const Axes& dim) {
  const AxisSet axes = resolve_axes(dim, shape.size());
  if (axes.count() != 1) {
    refuse("dim", "names " + std::to_string(axes.count()) + " axes of " + name + " of shape " +
                      to_string(shape) + "; the classes need one");
  }
  return std::countr_zero(axes.to_ulong());
}

void check_reduction(Reduction reduction) {
  if (reduction <= Reduction::none) return;
  refuse("reduction",
         "is " + std::to_string(static_cast<int>(reduction)) + "; mean, sum and none are allowed");
}

Dims reduced(const Dims& shape, AxisSet axes, bool keepdim) {
  Dims kept;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!axes[axis]) {
      kept.push_back(shape[axis]);
    } else if (keepdim) {
      kept.push_back(1);
    }
  }
  return kept;
}

Dims row_major_strides(const Dims& shape) {
  std::array<std::int64_t, max_rank> strides;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    if (shape[axis] > 1) __builtin_mul_overflow(stride, shape[axis], &stride);
  }
  return std::span<const std::int64_t>(strides.data(), shape.size());
}

bool is_contiguous(const Dims& shape, const Dims& strides) {
  const Dims expected = row_major_strides(shape);
  bool agree = true;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return true;
    agree &= shape[axis] == 1 || strides[axis] == expected[axis];
  }
  return agree;
}

void refuse_device(const std::string& name, const std::string& device, const std::string& wanted) {
  refuse(name.c_str(),
         "is on " + device + "; it must be with the call's other arrays, on " + wanted);
}

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

void refuse(const char* name, const std::string& complaint) {
  throw Error(ErrorKind::value, name + (" " + complaint));
}

void check_context(const Context& context) {
  const Device::Kind kind = context.device.kind;
  if (kind != Device::Kind::cpu && kind != Device::Kind::cuda) {
    throw Error(ErrorKind::value, "device kind is " + std::to_string(static_cast<int>(kind)) +
                                      "; cpu and cuda are allowed");
  }
  if (context.threads < 0) {
    throw Error(ErrorKind::value,
                "threads is " + std::to_string(context.threads) + "; it must be 0 or more");
  }
}

std::int64_t check_shape(const char* name, const Dims& shape) {
  bool empty = false;
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) refuse(name, "has shape " + to_string(shape) + "; sizes must be 0 or more");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, size, &count) || count > max_elements) {
      refuse(name, "has shape " + to_string(shape) + "; at most 2^62 elements are allowed");
    }
  }
  return empty ? 0 : count;
}

CheckedView::CheckedView(const char* name, const void* data, DType dtype, const Dims& shape,
                         const Dims& given_strides, const TypeRange& types)
    : name(name), data(data), dtype(dtype), shape(shape), strides{} {
  if (dtype < types.first || dtype > types.last) {
    const std::string given =
        is_known(dtype) ? name_of(dtype) : std::to_string(static_cast<int>(dtype));
    throw Error(ErrorKind::type, name + (" has dtype " + given) + "; " + types.text + " allowed");
  }
  if (!given_strides.empty() && given_strides.size() != shape.size()) {
    refuse(name, "has shape " + to_string(shape) + " and strides " + to_string(given_strides) +
                     "; give one stride for each axis, or none");
  }
  empty = check_shape(name, shape) == 0;
  if (empty) return;

  __int128_t lowest = 0;
  __int128_t highest = 0;
  std::int64_t row_major = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    strides[axis] = given_strides.empty() ? row_major : given_strides[axis];
    row_major *= shape[axis];
    (strides[axis] < 0 ? lowest : highest) += __int128_t{strides[axis]} * (shape[axis] - 1);
  }
  if (highest - lowest >= max_elements) {
    refuse(name, "has shape " + to_string(shape) + " and strides " + to_string(given_strides) +
                     "; it may span at most 2^62 elements");
  }
  const int bytes = size_of(dtype);
  first_byte = lowest * bytes;
  end_byte = (highest + 1) * bytes;

  if (data == nullptr) refuse(name, "has a null pointer; only an array of no elements may");
  if ((reinterpret_cast<std::uintptr_t>(data) & (bytes - 1)) != 0) {
    refuse(name, std::string("has a misaligned pointer; ") + name_of(dtype) +
                     " data must start at a multiple of " + std::to_string(bytes) + " bytes");
  }
}

std::string to_string(const Dims& dims) {
  std::string text;
  for (const std::int64_t value : dims) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "(" + text + (dims.size() == 1 ? ",)" : ")");
}

std::string to_string(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

AxisSet resolve_axes(const Axes& dim, int rank) {
  const AxisSet existing((1U << rank) - 1);
  if (dim.is_all()) return existing;
  if (dim.list().empty()) refuse("dim", "is empty; name at least one axis, or all of them");
  const int limit = rank == 0 ? 1 : rank;
  AxisSet axes;
  for (const std::int64_t given : dim.list()) {
    if (given < -limit || given >= limit) {
      throw Error(ErrorKind::index, "dim " + std::to_string(given) +
                                        " is out of range; an array of " + std::to_string(rank) +
                                        " axes allows " + std::to_string(-limit) + " to " +
                                        std::to_string(limit - 1));
    }
    const auto axis = static_cast<std::size_t>(given < 0 ? given + limit : given);
    if (axes[axis]) refuse("dim", "is " + to_string(dim.list()) + "; name each axis only once");
    axes[axis] = true;
  }
  return axes & existing;
}

Dims reduced_shape(const Dims& shape, const Axes& dim, bool keepdim) {
  return reduced(shape, resolve_axes(dim, shape.size()), keepdim);
}

void check_same_shape(const CheckedView& view, const CheckedView& like) {
  if (view.shape == like.shape) return;
  refuse(view.name, "has shape " + to_string(view.shape) + "; it must have the shape of " +
                        like.name + ", " + to_string(like.shape));
}

Strides broadcast_strides(const CheckedView& view, const CheckedView& like) {
  Strides strides{};
  const int skipped = like.shape.size() - view.shape.size();
  bool fits = skipped >= 0;
  for (int own = 0; fits && own < view.shape.size(); ++own) {
    fits = view.shape[own] == like.shape[skipped + own] || view.shape[own] == 1;
    strides[skipped + own] = view.strides[own];
  }
  if (fits) return strides;
  refuse(view.name, "has shape " + to_string(view.shape) + "; it must broadcast to the shape of " +
                        like.name + ", " + to_string(like.shape));
}

Strides per_row_strides(const CheckedView& view, const CheckedView& like, AxisSet row_axes,
                        bool may_broadcast) {
  Strides strides{};
  if (may_broadcast && view.shape.empty()) return strides;

  const int rank = like.shape.size();
  const bool keepdim = view.shape.size() == rank;
  bool fits = keepdim || view.shape.size() == rank - static_cast<int>(row_axes.count());
  for (int axis = 0, own = 0; fits && axis < rank; ++axis) {
    if (row_axes[axis] && !keepdim) continue;
    const std::int64_t wanted = row_axes[axis] ? 1 : like.shape[axis];
    fits = view.shape[own] == wanted || (may_broadcast && view.shape[own] == 1);
    strides[axis] = view.strides[own++];
  }
  if (fits) return strides;
  refuse(view.name, "has shape " + to_string(view.shape) + "; one value for each row of " +
                        like.name + " needs " + to_string(reduced(like.shape, row_axes, false)) +
                        " or " + to_string(reduced(like.shape, row_axes, true)) +
                        (may_broadcast ? ", where an axis of size 1 broadcasts" : ""));
}

}  // namespace softlight
