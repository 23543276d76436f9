// What a call needs from an array library: its arrays as views, new arrays, and a place to run.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "preparing.hpp"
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
  /// The library's name for each float DType; None for one that it lacks.
  std::array<nb::object, 4> dtypes;
  /// `readable(value, name)` returns an array that C++ can read, or raises the reason.
  nb::object readable;
  /// `allocate(like, shape, strides, dtype)`, on the device of `like`. Strides count elements.
  nb::object allocate;
};

class Framework {
 public:
  explicit Framework(Hooks hooks) : hooks_(std::move(hooks)) {}
  virtual ~Framework() = default;

  /// An array of a float type, converted first if the Python module can.
  [[nodiscard]] Array input(nb::handle value, const char* name) const;
  /// For an array that the Python module has checked, or has just made.
  [[nodiscard]] Array checked(nb::handle value, const char* name) const;

  /// Whether `value` is the library's own array type, over plain memory of a float type.
  [[nodiscard]] bool is_plain(nb::handle value, const char* name) const;

  /// New arrays are dense, with their axes in the order that those of `like` have in memory.
  [[nodiscard]] virtual Array empty_like(const Array& like, DType dtype) const;
  [[nodiscard]] Array empty_per_row(const Array& like, const Axes& dim, bool keepdim,
                                    DType dtype) const;
  /// Of a float type, on the device of `like`, with its axes in the order of `like_strides`.
  [[nodiscard]] virtual Array allocate(const Array& like, const Dims& shape,
                                       const Dims& like_strides, DType dtype) const;

  static void check_rank(int rank, const char* name);

  /// Calls `work(context)` for the device of `source`, whose size is that of the work. Under
  /// `softlight.prepare` it first calls it with a context that launches nothing.
  template <class Work>
  void run(const Array& source, const Work& work) const {
    if (is_preparing() && !rehearse_job(std::cref(work))) return;
    run_job(source, std::cref(work));  // a reference fits in a Job with no allocation
  }

 protected:
  using Job = std::function<void(const Context&)>;

  virtual void run_job(const Array& source, const Job& job) const = 0;
  /// Nothing, unless `array` is plain memory of a DType on a device that softlight serves.
  [[nodiscard]] virtual std::optional<Array> describe(nb::handle array, const char* name) const = 0;

  [[nodiscard]] nb::handle dtype_object(DType dtype) const {
    return hooks_.dtypes[static_cast<int>(dtype)];
  }
  static void run_on_cpu(const Array& source, const Job& job, const Context& context);

  /// Workspace from the library's allocator: its owner and its address. It is let go of as soon as
  /// the call is queued, so the allocator must hand it out again only to work on the same stream.
  using OwnedBytes = std::pair<nb::object, void*>;
  using AllocateBytes = std::function<OwnedBytes(std::size_t size)>;
  static void run_on_gpu(const Array& source, const Job& job, void* stream,
                         const AllocateBytes& allocate);

 private:
  static bool rehearse_job(const Job& job);

  Hooks hooks_;
};

/// Returns `array`, or refuses it if `source` is on another device.
Array on_device_of(const Array& source, Array array, const char* name);

/// The strides of a dense array whose axes lie in memory in the order that `like_strides` give.
Dims dense_strides(const Dims& shape, const Dims& like_strides);

nb::list to_list(const Dims& dims);
Dims to_dims(nb::handle sequence);

std::unique_ptr<Framework> make_numpy(const Hooks& hooks);
std::unique_ptr<Framework> make_torch(const Hooks& hooks);
/// `current_stream(like)` and `allocate_bytes(like, size)` each return an object with a `ptr`.
std::unique_ptr<Framework> make_cupy(const Hooks& hooks, nb::object current_stream,
                                     nb::object allocate_bytes);

}  // namespace softlight::python
