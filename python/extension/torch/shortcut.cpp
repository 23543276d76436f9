#include "torch/shortcut.hpp"

namespace softlight::python {
namespace {

const TorchEager* torch_eager = nullptr;

bool is_tensor(nb::handle value) { return torch_eager != nullptr && torch_eager->is_tensor(value); }

class Shortcut {
 public:
  Shortcut(Keywords keywords, nb::dict front_ends)
      : keywords_(std::move(keywords)), front_ends_(std::move(front_ends)) {
    for (int axis = -max_rank; axis < max_rank; ++axis) {
      ready_[axis + max_rank] = keywords_.request(nb::int_(axis), keywords_.defaults());
    }
  }

  [[nodiscard]] nb::object forward(nb::handle x, nb::handle dim, nb::handle options) const {
    Keywords::Values values;
    if (!keywords_.read(options, values)) return {};
    const nb::handle dtype = values[Keywords::dtype];
    const nb::handle out = values[Keywords::out];
    const nb::handle ready = ready_request(dim, options, values);
    if (!is_tensor(x)) {
      const nb::handle front_end = PyDict_GetItem(front_ends_.ptr(), x.type().ptr());
      if (!front_end.is_valid()) return {};
      const nb::object request =
          ready.is_valid() ? nb::borrow(ready) : keywords_.request(dim, values);
      return front_end.attr(forward_name_)(request, x, dtype, out);
    }
    if (ready.is_valid()) {
      nb::object result = torch_eager->plain_forward(ready, *nb::inst_ptr<Request>(ready), x, out);
      if (result.is_valid()) return result;
    }
    if (torch_eager->is_traced(x, values)) return {};
    return torch_eager->forward(keywords_.request(dim, values), x, dtype, out);
  }

  [[nodiscard]] nb::object backward(nb::handle grad, nb::handle y, nb::handle dim,
                                    nb::handle options) const {
    Keywords::Values values;
    if (!is_tensor(grad) || !keywords_.read(options, values)) return {};
    const nb::handle x = values[Keywords::x];
    const nb::handle out = values[Keywords::out];
    if (const nb::handle ready = ready_request(dim, options, values); ready.is_valid()) {
      nb::object dx = torch_eager->plain_backward(*nb::inst_ptr<Request>(ready), grad, y, x, out);
      if (dx.is_valid()) return dx;
    }
    if (torch_eager->is_traced(grad, values) || torch_eager->is_traced(grad, {&y, 1})) return {};
    return torch_eager->backward(keywords_.request(dim, values), grad, y, x,
                                 values[Keywords::dtype], out);
  }

 private:
  /// Null unless the call's request is one of those made beforehand.
  [[nodiscard]] nb::handle ready_request(nb::handle dim, nb::handle options,
                                         const Keywords::Values& values) const {
    if (!PyLong_CheckExact(dim.ptr()) || !Keywords::are_default(options, values)) return {};
    int overflow = 0;
    const long axis = PyLong_AsLongAndOverflow(dim.ptr(), &overflow);
    if (overflow != 0 || axis < -max_rank || axis >= max_rank) return {};
    return ready_[axis + max_rank];
  }

  Keywords keywords_;
  nb::dict front_ends_;
  std::array<nb::object, std::size_t{2} * max_rank> ready_;
  nb::object forward_name_ = nb::steal(PyUnicode_InternFromString("forward"));
};

nb::object or_none(nb::object result) { return result.is_valid() ? std::move(result) : nb::none(); }

}  // namespace

void open_shortcuts_to(const TorchEager& eager) { torch_eager = &eager; }

nb::object forward_shortcut(const Keywords& keywords, const nb::dict& front_ends) {
  using Any = nb::handle;
  const auto any = nb::arg().none();
  return nb::cpp_function(
      [shortcut = Shortcut(keywords, front_ends)](Any x, Any dim, Any options) {
        return or_none(shortcut.forward(x, dim, options));
      },
      any, any, any);
}

nb::object backward_shortcut(const Keywords& keywords, const nb::dict& front_ends) {
  using Any = nb::handle;
  const auto any = nb::arg().none();
  return nb::cpp_function(
      [shortcut = Shortcut(keywords, front_ends)](Any grad, Any y, Any dim, Any options) {
        return or_none(shortcut.backward(grad, y, dim, options));
      },
      any, any, any, any);
}

}  // namespace softlight::python
