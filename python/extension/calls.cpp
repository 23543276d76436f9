#include "calls.hpp"

#include <string>

#include "core/checks.hpp"
#include "core/dtype.hpp"
#include "operands.hpp"

namespace softlight::python {
namespace {

Array result_array(const Framework& framework, const Request& request, const Array& source,
                   std::optional<DType> dtype, nb::handle out) {
  if (out.is_none()) {
    if (request.accumulate) {
      throw Error(ErrorKind::value, "accumulate is set, but out is None; give the array to add to");
    }
    return framework.empty_like(source, dtype.value_or(source.view.dtype));
  }
  Array given = on_device_of(source, framework.checked(out, "out"), "out");
  if (!dtype || *dtype == given.view.dtype) return given;
  throw Error(ErrorKind::type, std::string("dtype is ") + name_of(*dtype) + " but out holds " +
                                   name_of(given.view.dtype) + "; they must agree");
}

bool has_f64_operand(const Options& options) {
  const auto is_f64 = [](const auto& view) { return view && view->dtype == DType::f64; };
  return is_f64(options.bias[0]) || is_f64(options.bias[1]) || is_f64(options.row_temperature) ||
         is_f64(options.row_sink);
}

}  // namespace

Operation backward_of(Operation forward) {
  if (forward == Operation::softmax) return Operation::softmax_backward;
  if (forward == Operation::softmin) return Operation::softmin_backward;
  return forward == Operation::log_softmax ? Operation::log_softmax_backward
                                           : Operation::logsumexp_backward;
}

void check_saved(const Request& request, nb::handle y, nb::handle x) {
  if (y.is_none() == x.is_none()) {
    throw Error(ErrorKind::value, std::string(y.is_none() ? "got neither y nor x" : "got y and x") +
                                      "; give either the forward call's output or its input");
  }
  if (x.is_none() && request.dropout != 0 && !request.return_undropped) {
    refuse("y", "was given with dropout, which has erased part of it; give x or undropped");
  }
}

double parse_chance(nb::handle chance) {
  const double dropout = parse_number("p", chance);
  if (!(dropout >= 0 && dropout <= 1)) {
    refuse("p", "is " + to_string(dropout) + "; it must be from 0 to 1");
  }
  return dropout;
}

nb::object forward(const Framework& framework, const Request& request, nb::handle x,
                   std::optional<DType> dtype, nb::handle out, nb::handle operands,
                   bool return_sink_probability) {
  const Array source = framework.input(x, "x");
  const Array result = request.operation == Operation::logsumexp
                           ? framework.empty_per_row(source, request.dim, request.keepdim,
                                                     dtype.value_or(source.view.dtype))
                           : result_array(framework, request, source, dtype, out);
  const Arrays arrays{.x = source.view, .out = result.view};
  Options options = request.options();
  add_operands(options, framework, source, operands);
  const auto work = [&](const Context& context) {
    run(request.operation, arrays, options, context);
  };
  if (!request.return_lse && !request.return_undropped && !return_sink_probability) {
    framework.run(source, work);
    return result.owner;
  }
  nb::list results;
  const auto returned = [&results](const Array& array) {
    results.append(array.owner);
    return array.view;
  };
  const auto per_row = [&](bool wide) {
    return framework.empty_per_row(source, request.dim, /*keepdim=*/false,
                                   wide ? DType::f64 : DType::f32);
  };
  const bool wide = source.view.dtype == DType::f64 || result.view.dtype == DType::f64;
  results.append(result.owner);
  if (request.return_lse) options.lse = returned(per_row(wide));
  if (request.return_undropped) {
    options.undropped = returned(framework.empty_like(source, result.view.dtype));
  }
  if (return_sink_probability) {
    options.sink_probability = returned(per_row(wide || has_f64_operand(options)));
  }
  framework.run(source, work);
  return nb::tuple(results);
}

nb::object backward(const Framework& framework, const Request& request, nb::handle grad,
                    nb::handle y, nb::handle x, nb::handle grad_lse, std::optional<DType> dtype,
                    nb::handle out, nb::handle operands) {
  check_saved(request, y, x);
  const char* y_name = request.return_undropped ? "undropped" : "y";
  const Array source = y.is_none() ? framework.input(x, "x") : framework.input(y, y_name);
  const Array upstream = on_device_of(source, framework.input(grad, "grad"), "grad");
  const Array result = result_array(framework, request, source, dtype, out);
  Arrays arrays{.grad = upstream.view, .out = result.view};
  (y.is_none() ? arrays.x : arrays.y) = source.view;

  Options options = request.options();
  add_operands(options, framework, source, operands);
  std::optional<Array> per_row;
  if (!grad_lse.is_none()) {
    per_row = on_device_of(source, framework.input(grad_lse, "grad_lse"), "grad_lse");
    options.grad_lse = per_row->view;
  }
  framework.run(source, [&](const Context& context) {
    run(backward_of(request.operation), arrays, options, context);
  });
  return result.owner;
}

void draw_mask(const Framework& framework, nb::handle shape, nb::handle chance, nb::handle seed,
               nb::handle out) {
  const double dropout = parse_chance(chance);
  const Dims sizes = to_dims(shape);
  const Array mask = framework.checked(out, "like");
  const std::optional<Philox> philox = parse_philox(seed);
  const Seed key = philox ? Seed(*philox) : Seed(operand_view(framework, mask, seed, "seed"));
  framework.run(
      mask, [&](const Context& context) { dropout_mask(sizes, dropout, key, mask.view, context); });
}

}  // namespace softlight::python
