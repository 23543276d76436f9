// One call from JAX: arrays and attributes by name, as softlight/_jax/ffi.py gave them. Handlers
// see only this, and so include no header of XLA's.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "softlight/softlight.hpp"

namespace softlight::python::jax {

/// A row-major array. Each enclosing vmap has put an axis in front, of size 1 if it is not mapped.
struct Buffer {
  std::string_view name;
  void* data;
  /// None stands for uint32, which holds 64-bit numbers where JAX allows none.
  std::optional<DType> dtype;
  std::span<const std::int64_t> shape;
};

using Attribute = std::variant<std::int64_t, double, std::span<const std::int64_t>>;

class Call;

/// It runs once while JAX traces, on placeholders and a context that only checks; so a bad argument
/// raises Python's usual error. After that it runs on XLA's threads, without the GIL.
using Handler = void (*)(const Call& call, const Context& context);

/// By name. Filled while the module is imported, and only read after that.
std::map<std::string, Handler, std::less<>>& handlers();

class Call {
 public:
  /// `batch` has the size of each enclosing vmap, the outermost first.
  Call(std::vector<Buffer> buffers, std::vector<std::pair<std::string_view, Attribute>> attributes,
       std::span<const std::int64_t> batch);

  /// An input or an output; nothing if the call has none of that name.
  [[nodiscard]] std::optional<View> array(std::string_view name) const;
  /// A uint32 array as numbers of 64 bits, with its last axis halved. Other arrays as they are.
  [[nodiscard]] std::optional<View> wide_array(std::string_view name, DType dtype) const;

  /// Attributes. A flag is an integer.
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view name) const;
  [[nodiscard]] std::optional<double> number(std::string_view name) const;
  [[nodiscard]] std::optional<Dims> integers(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const { return integer(name).value_or(0) != 0; }

  /// Under vmap, the arrays above have the batch's axes in front, with stride 0 where an input is
  /// not mapped. A handler either takes them so, or calls `for_each_example` and so sees none.
  [[nodiscard]] int batch_rank() const { return examples_only_ ? 0 : std::ssize(batch_); }
  /// Whether each array, with the batch's axes, has at most `max_rank`.
  [[nodiscard]] bool batch_fits() const;
  void for_each_example(Handler handler, const Context& context) const;

 private:
  template <class Value>
  [[nodiscard]] std::optional<Value> attribute(std::string_view name) const;
  [[nodiscard]] const Buffer* find(std::string_view name) const;
  [[nodiscard]] View view_of(const Buffer& buffer, DType dtype) const;

  std::vector<Buffer> buffers_;
  std::vector<std::pair<std::string_view, Attribute>> attributes_;
  std::span<const std::int64_t> batch_;
  bool examples_only_ = false;
  std::int64_t example_ = 0;
};

}  // namespace softlight::python::jax
