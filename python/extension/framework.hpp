// What a call needs from an array library: its arrays as views, new arrays, and a place to run.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "core/checks.hpp"
#include "cuda/jit/compile_only.hpp"
#include "softlight/softlight.hpp"

namespace softlight::python {

namespace nb = nanobind;

struct Array {
  nb::object owner;
  View view;
  Device device;
};

/// The rare and slow steps, which the library's Python module supplies.
struct Hooks {
  nb::object array_type;
  /// The library's name for each DType.
  std::array<nb::object, static_cast<int>(DType::i64) + 1> dtypes;
  /// `allocate(like, shape, strides, dtype)`, on the device of `like`. Strides count elements.
  nb::object allocate;
  /// For CuPy: `current_stream(like)` and `allocate_bytes(like, size)` give objects with a `ptr`.
  nb::object current_stream;
  nb::object allocate_bytes;
};

class Framework {
 public:
  explicit Framework(Hooks hooks) : hooks_(std::move(hooks)) {}
  virtual ~Framework() = default;

  /// Whether `value` has the library's own array type, and no subclass that changes its meaning.
  [[nodiscard]] virtual bool is_own(nb::handle value) const {
    return value.type().is(hooks_.array_type);
  }
  /// A view of `value`, if it has that type and can be read as it is.
  [[nodiscard]] std::optional<Array> plain(nb::handle value, const char* name) const {
    return is_own(value) ? describe(value, name) : std::nullopt;
  }
  /// A view of an array that the Python module has checked or has just made. Throws if it has none.
  [[nodiscard]] Array checked(nb::handle value, const char* name) const;
  /// The float type that `dtype` names, if it is the library's own object for that type.
  [[nodiscard]] std::optional<DType> float_type(nb::handle dtype) const;

  /// False if only Python can tell.
  [[nodiscard]] virtual bool is_writable(nb::handle /*array*/) const { return false; }

  /// New arrays are dense, with their axes in the order that those of `like` have in memory.
  [[nodiscard]] virtual Array empty_like(const Array& like, DType dtype) const;
  /// On the device of `like`, with its axes in the order of `like_strides`.
  [[nodiscard]] virtual Array allocate(const Array& like, const Dims& shape,
                                       const Dims& like_strides, DType dtype) const;

  static void check_rank(int rank, const char* name);

  /// Calls `work(context)` for the device of `source`, whose size measures the work. Under
  /// `softlight.prepare`, an earlier call of `work` only compiles its kernels.
  template <class Work>
  void run(const Array& source, const Work& work) const {
    if (cuda::jit::is_preparing() && !compile_only(std::cref(work))) return;
    run_job(source, std::cref(work));  // a reference fits in a Job with no allocation
  }

 protected:
  using Job = std::function<void(const Context&)>;

  virtual void run_job(const Array& source, const Job& job) const = 0;
  /// A view of `array`, if it is plain memory of a DType on a device that softlight serves.
  [[nodiscard]] virtual std::optional<Array> describe(nb::handle array, const char* name) const = 0;

  [[nodiscard]] const Hooks& hooks() const { return hooks_; }
  [[nodiscard]] nb::handle dtype_object(DType dtype) const {
    return hooks_.dtypes[static_cast<int>(dtype)];
  }
  static void run_on_cpu(const Array& source, const Job& job, const Context& context);

  /// Workspace from the library's allocator, as (owner, address). It is freed as soon as the call
  /// is queued, so the allocator must reuse it only for work on the same stream.
  using OwnedBytes = std::pair<nb::object, void*>;
  using AllocateBytes = std::function<OwnedBytes(std::size_t size)>;
  static void run_on_gpu(const Array& source, const Job& job, void* stream,
                         const AllocateBytes& allocate);

 private:
  static bool compile_only(const Job& job);

  Hooks hooks_;
};

/// The strides of a dense array whose axes lie in memory in the order that `like_strides` give.
Dims dense_strides(const Dims& shape, const Dims& like_strides);

nb::list to_list(const Dims& dims);
Dims to_dims(nb::handle sequence);
/// CuPy's dtypes are NumPy's. Nothing for a type that softlight lacks, or the other byte order.
std::optional<DType> from_numpy_dtype(nb::handle dtype);

std::unique_ptr<Framework> make_numpy(const Hooks& hooks);
std::unique_ptr<Framework> make_torch(const Hooks& hooks);
std::unique_ptr<Framework> make_cupy(const Hooks& hooks);

}  // namespace softlight::python
