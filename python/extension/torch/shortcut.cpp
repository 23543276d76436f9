#include "torch/shortcut.hpp"

namespace softlight::python {
namespace {

const TorchEager* torch_eager = nullptr;

class Shortcut {
 public:
  Shortcut(nb::tuple requests, nb::dict front_ends)
      : requests_(std::move(requests)), front_ends_(std::move(front_ends)) {
    for (const nb::handle request : requests_) {
      if (!nb::isinstance<Request>(request)) refuse_type("request", request, "a Request");
    }
  }

  [[nodiscard]] nb::object forward(nb::handle x, nb::handle dim, nb::handle options) const {
    const nb::handle request = request_for(dim);
    if (!request.is_valid()) return {};
    const Request& parsed = *nb::inst_ptr<Request>(request);
    const nb::handle out = out_among(options);
    if (!out.is_valid() || (parsed.operation == Operation::logsumexp && nb::len(options) != 0)) {
      return {};
    }
    if (is_tensor(x)) return torch_eager->plain_forward(request, parsed, x, out);
    const nb::handle front_end = PyDict_GetItemWithError(front_ends_.ptr(), x.type().ptr());
    if (!front_end.is_valid()) return {};
    return front_end.attr(forward_name_)(request, x, nb::none(), out);
  }

  [[nodiscard]] nb::object backward(nb::handle grad, nb::handle y, nb::handle dim,
                                    nb::handle options) const {
    const nb::handle request = request_for(dim);
    const nb::handle out = out_among(options);
    if (!request.is_valid() || !out.is_valid() || !is_tensor(grad)) return {};
    return torch_eager->plain_backward(*nb::inst_ptr<Request>(request), grad, y, nb::none(), out);
  }

 private:
  static bool is_tensor(nb::handle value) {
    return torch_eager != nullptr && torch_eager->is_tensor(value);
  }

  [[nodiscard]] nb::handle request_for(nb::handle dim) const {
    if (!PyLong_CheckExact(dim.ptr())) return {};
    int overflow = 0;
    const long axis = PyLong_AsLongAndOverflow(dim.ptr(), &overflow);
    if (overflow != 0 || axis < -max_rank || axis >= count_ - max_rank) return {};
    return PyTuple_GetItem(requests_.ptr(), axis + max_rank);
  }

  /// None for no options, and null if there is another one.
  [[nodiscard]] nb::handle out_among(nb::handle options) const {
    const Py_ssize_t count = PyDict_Size(options.ptr());
    if (count < 0) throw nb::python_error();
    if (count == 0) return Py_None;
    return count == 1 ? PyDict_GetItemWithError(options.ptr(), out_name_.ptr()) : nullptr;
  }

  nb::tuple requests_;
  nb::dict front_ends_;
  long count_ = static_cast<long>(requests_.size());
  nb::object out_name_ = nb::steal(PyUnicode_InternFromString("out"));
  nb::object forward_name_ = nb::steal(PyUnicode_InternFromString("forward"));
};

nb::object or_none(nb::object result) { return result.is_valid() ? std::move(result) : nb::none(); }

}  // namespace

void open_shortcuts_to(const TorchEager& eager) { torch_eager = &eager; }

nb::object forward_shortcut(const nb::tuple& requests, const nb::dict& front_ends) {
  using Any = nb::handle;
  const auto any = nb::arg().none();
  return nb::cpp_function(
      [shortcut = Shortcut(requests, front_ends)](Any x, Any dim, Any options) {
        return or_none(shortcut.forward(x, dim, options));
      },
      any, any, any);
}

nb::object backward_shortcut(const nb::tuple& requests, const nb::dict& front_ends) {
  using Any = nb::handle;
  const auto any = nb::arg().none();
  return nb::cpp_function(
      [shortcut = Shortcut(requests, front_ends)](Any grad, Any y, Any dim, Any options) {
        return or_none(shortcut.backward(grad, y, dim, options));
      },
      any, any, any, any);
}

}  // namespace softlight::python
