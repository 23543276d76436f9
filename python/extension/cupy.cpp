// CuPy arrays, through their attributes. CuPy is not linked.
#include <exception>
#include <memory>

#include "core/dtype.hpp"
#include "framework.hpp"
#include "numpy_types.hpp"

namespace softlight::python {
namespace {

/// Workspace from CuPy's allocator. It may be freed as soon as the call is queued, since the pool
/// hands it out again only to later work on the same stream.
struct Scratch {
  nb::handle allocate_bytes;
  nb::handle like;
  nb::object memory = {};
  std::exception_ptr failure = nullptr;

  static void* allocate(void* user, std::size_t size) {
    Scratch& scratch = *static_cast<Scratch*>(user);
    const nb::gil_scoped_acquire acquired;
    try {
      scratch.memory = scratch.allocate_bytes(scratch.like, size);
      return PyLong_AsVoidPtr(scratch.memory.attr("ptr").ptr());
    } catch (...) {
      scratch.failure = std::current_exception();
      return nullptr;
    }
  }
};

class CuPy final : public Framework {
 public:
  CuPy(const Hooks& hooks, nb::object current_stream, nb::object allocate_bytes)
      : Framework(hooks),
        array_type_(hooks.array_type),
        current_stream_(std::move(current_stream)),
        allocate_bytes_(std::move(allocate_bytes)) {}

 private:
  void run_job(const Array& source, const Job& job) const override {
    Scratch scratch{allocate_bytes_, source.owner};
    const auto stream = nb::cast<std::uintptr_t>(current_stream_(source.owner).attr("ptr"));
    const Context context{.device = source.device,
                          .stream = reinterpret_cast<void*>(stream),
                          .workspace = {.allocate = Scratch::allocate, .user = &scratch}};
    try {
      // Any call may have to compile its kernel, or wait for room in the stream.
      const nb::gil_scoped_release released;
      job(context);
    } catch (const Error&) {
      // Callers catch CuPy's OutOfMemoryError by name.
      if (scratch.failure) std::rethrow_exception(scratch.failure);
      throw;
    }
  }

  std::optional<Array> describe(nb::handle array, const char* name) const override {
    if (!nb::isinstance(array, array_type_)) return std::nullopt;
    const std::optional<DType> dtype = from_numpy_dtype(array.attr("dtype"));
    if (!dtype) return std::nullopt;
    const nb::object shape = array.attr("shape");
    check_rank(static_cast<int>(nb::len(shape)), name);
    const nb::object memory = array.attr("data");
    View view(reinterpret_cast<void*>(nb::cast<std::uintptr_t>(memory.attr("ptr"))), *dtype,
              to_dims(shape));
    for (const std::int64_t bytes : to_dims(array.attr("strides"))) {
      if (bytes % size_of(*dtype) != 0) {
        throw Error(ErrorKind::value, name + (" has a stride of " + std::to_string(bytes)) +
                                          " bytes; it must be a multiple of the element's size");
      }
      view.strides.push_back(bytes / size_of(*dtype));
    }
    return Array{nb::borrow(array), view, Device::cuda(nb::cast<int>(memory.attr("device_id")))};
  }

  nb::object array_type_;
  nb::object current_stream_;
  nb::object allocate_bytes_;
};

}  // namespace

std::unique_ptr<Framework> make_cupy(const Hooks& hooks, nb::object current_stream,
                                     nb::object allocate_bytes) {
  return std::make_unique<CuPy>(hooks, std::move(current_stream), std::move(allocate_bytes));
}

}  // namespace softlight::python
