// CuPy arrays, through their attributes. CuPy is not linked.
#include <memory>

#include "core/dtype.hpp"
#include "framework.hpp"

namespace softlight::python {
namespace {

void* address_of(nb::handle object) {
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(object.attr("ptr")));
}

class CuPy final : public Framework {
 public:
  using Framework::Framework;

  /// CuPy has no read-only arrays.
  [[nodiscard]] bool is_writable(nb::handle /*array*/) const override { return true; }

 private:
  void run_job(const Array& source, const Job& job) const override {
    void* const stream = address_of(hooks().current_stream(source.owner));
    run_on_gpu(source, job, stream, [&](std::size_t size) {
      const nb::object memory = hooks().allocate_bytes(source.owner, size);
      return OwnedBytes(memory, address_of(memory));
    });
  }

  std::optional<Array> describe(nb::handle array, const char* name) const override {
    if (!nb::isinstance(array, hooks().array_type)) return std::nullopt;
    const std::optional<DType> dtype = from_numpy_dtype(array.attr("dtype"));
    if (!dtype) return std::nullopt;
    const nb::object shape = array.attr("shape");
    check_rank(static_cast<int>(nb::len(shape)), name);
    const nb::object memory = array.attr("data");
    View view(address_of(memory), *dtype, to_dims(shape));
    for (const std::int64_t bytes : to_dims(array.attr("strides"))) {
      if (bytes % size_of(*dtype) != 0) {
        throw Error(ErrorKind::value, name + (" has a stride of " + std::to_string(bytes)) +
                                          " bytes; it must be a multiple of the element's size");
      }
      view.strides.push_back(bytes / size_of(*dtype));
    }
    return Array{nb::borrow(array), view, Device::cuda(nb::cast<int>(memory.attr("device_id")))};
  }
};

}  // namespace

std::unique_ptr<Framework> make_cupy(const Hooks& hooks) { return std::make_unique<CuPy>(hooks); }

}  // namespace softlight::python
