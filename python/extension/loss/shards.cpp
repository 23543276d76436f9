#include "loss/shards.hpp"

#include "calls.hpp"
#include "loss/arrays.hpp"
#include "operands.hpp"

namespace softlight::python {

Shard place_of(nb::handle shard) {
  return {.start = parse_integer("start", shard.attr("start")),
          .total = parse_integer("total", shard.attr("total"))};
}

void run_both_steps(const Framework& framework, const Array& source, nb::handle shard,
                    std::int64_t partial_size,
                    const std::function<void(const Shard&, const Context&)>& step) {
  Shard place = place_of(shard);
  const auto work = [&](const Context& context) { step(place, context); };
  const Array partial = row_major(framework, source, {partial_size}, DType::f64);
  place.partial = partial.view;
  framework.run(source, work);

  const nb::object partials = shard.attr("gather")(partial.owner);
  place.partial.reset();
  place.partials = operand_view(framework, source, partials, "the gathered states");
  framework.run(source, work);
}

void run_on_shard(const Framework& framework, const Request& request, nb::handle arrays,
                  nb::handle operands, nb::handle shard) {
  const auto [x, y, grad, out, lse, grad_lse, sink_probability] = unpack<7>(arrays);
  const Array source = x.is_none() ? framework.input(y, "y") : framework.input(x, "x");
  CallArrays given(framework, source);
  Arrays views{.grad = given.input(grad, "grad"), .out = given.checked(out, "out")};
  (x.is_none() ? views.y : views.x) = source.view;

  Options options = request.options();
  add_operands(options, framework, source, operands);
  options.lse = given.checked(lse, "lse");
  options.grad_lse = given.input(grad_lse, "grad_lse");
  options.sink_probability = given.checked(sink_probability, "the probability of the sink");
  const Operation operation = grad.is_none() ? request.operation : backward_of(request.operation);
  run_both_steps(framework, source, shard, partial_size(operation, views, options),
                 [&](const Shard& step, const Context& context) {
                   run_sharded(operation, views, options, step, context);
                 });
}

}  // namespace softlight::python
