#include "jax/call.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/dtype.hpp"

namespace softlight::python::jax {
namespace {

std::int64_t product(std::span<const std::int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies{});
}

}  // namespace

std::map<std::string, Handler, std::less<>>& handlers() {
  // Never destroyed: XLA's threads may outlive the interpreter.
  static auto& all = *new std::map<std::string, Handler, std::less<>>;
  return all;
}

Call::Call(std::vector<Buffer> buffers,
           std::vector<std::pair<std::string_view, Attribute>> attributes,
           std::span<const std::int64_t> batch)
    : buffers_(std::move(buffers)), attributes_(std::move(attributes)), batch_(batch) {}

const Buffer* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(buffers_, name, &Buffer::name);
  return found == buffers_.end() ? nullptr : &*found;
}

View Call::view_of(const Buffer& buffer, DType dtype) const {
  std::vector<std::int64_t> shape(buffer.shape.begin(), buffer.shape.end());
  if (!buffer.dtype) shape.back() /= 2;
  std::vector<std::int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies{});
  std::int64_t offset = 0;
  std::int64_t example = example_;
  for (std::size_t axis = batch_.size(); axis-- > 0;) {
    if (shape[axis] != batch_[axis]) strides[axis] = 0;
    shape[axis] = batch_[axis];
    if (!examples_only_) continue;
    offset += example % batch_[axis] * strides[axis];
    example /= batch_[axis];
  }
  const auto shown = [this](std::span<const std::int64_t> values) {
    return Dims(values.subspan(examples_only_ ? batch_.size() : 0));
  };
  return {static_cast<char*>(buffer.data) + offset * size_of(dtype), dtype, shown(shape),
          shown(strides)};
}

std::optional<View> Call::array(std::string_view name) const {
  const Buffer* buffer = find(name);
  if (buffer == nullptr) return std::nullopt;
  if (buffer->dtype) return view_of(*buffer, *buffer->dtype);
  throw Error(ErrorKind::type, std::string(name) + " has dtype uint32, which is not allowed");
}

std::optional<View> Call::wide_array(std::string_view name, DType dtype) const {
  const Buffer* buffer = find(name);
  if (buffer == nullptr || buffer->dtype) return array(name);
  if (buffer->shape.size() > batch_.size() && buffer->shape.back() % 2 == 0) {
    return view_of(*buffer, dtype);
  }
  throw Error(ErrorKind::value, std::string(name) + " holds uint32, and not in pairs");
}

template <class Value>
std::optional<Value> Call::attribute(std::string_view name) const {
  for (const auto& [key, value] : attributes_) {
    if (key != name) continue;
    if (const auto* held = std::get_if<Value>(&value)) return *held;
    throw Error(ErrorKind::type, "the attribute " + std::string(name) + " has the wrong type");
  }
  return std::nullopt;
}

std::optional<std::int64_t> Call::integer(std::string_view name) const {
  return attribute<std::int64_t>(name);
}

std::optional<double> Call::number(std::string_view name) const { return attribute<double>(name); }

std::optional<Dims> Call::integers(std::string_view name) const {
  return attribute<std::span<const std::int64_t>>(name);
}

bool Call::batch_fits() const {
  return std::ranges::all_of(buffers_,
                             [](const Buffer& buffer) { return buffer.shape.size() <= max_rank; });
}

void Call::for_each_example(Handler handler, const Context& context) const {
  if (batch_rank() == 0) return handler(*this, context);
  Call one = *this;
  one.examples_only_ = true;
  for (const std::int64_t count = product(batch_); one.example_ < count; ++one.example_) {
    handler(one, context);
  }
}

}  // namespace softlight::python::jax
