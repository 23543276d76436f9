#include "sparse/handler.hpp"

#include "softlight/sparse.hpp"

namespace softlight::python::jax {

void run_segments(const Call& call, const Context& context) {
  if (call.batch_rank() > 0) return call.for_each_example(run_segments, context);
  const std::optional<View> offsets = call.array("offsets");
  const Pattern pattern =
      offsets ? Pattern::segment_offsets(*offsets)
              : Pattern::segment_ids(call.array("index").value(), call.integer("num_segments"));
  run_sparse(static_cast<Operation>(call.integer("operation").value()), pattern,
             {call.array("x"), call.array("y"), call.array("grad"), call.array("out")},
             {.dim = call.integer("dim"), .scale = call.number("scale").value()}, context);
}

}  // namespace softlight::python::jax
