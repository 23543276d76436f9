// softlight._core.loss
#include "bindings.hpp"
#include "loss/jax.hpp"
#include "loss/losses.hpp"
#include "loss/shards.hpp"
#include "loss/terms.hpp"

namespace softlight::python {

void bind_loss(nb::module_ module) {
  jax::handlers()["loss"] = jax::run_loss_call;
  const auto some = nb::arg();
  const auto any = nb::arg().none();
  module.def("forward", loss_forward, some, some, some, some, any, any);
  module.def("backward", loss_backward, some, some, some, some, any, any, some, some, some);
  module.def("check_terms", [](nb::handle terms) { static_cast<void>(LossTerms(terms)); });
  module.def("check_shapes", check_loss_shapes);
  module.def("row_state_size", row_state_size);
  module.def("run_on_shard", run_on_shard);
}

}  // namespace softlight::python
