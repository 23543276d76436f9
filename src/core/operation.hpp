// What each operation computes, and which arguments it takes together.
#pragma once

#include "core/maths/formula.hpp"
#include "softlight/softlight.hpp"

namespace softlight {

ops::Formula formula_of(Operation operation, bool from_y);
ops::Recipe recipe_of(Operation operation, const Arrays& arrays, const Options& options);

inline bool wants_summed_gradients(const Options& options) {
  return options.grad_bias[0] || options.grad_bias[1] || options.grad_sink ||
         options.grad_temperature;
}

/// Checks the options that ask for summed gradients. A call that is not `backward` may have none.
void check_summed_gradients(const char* call, bool backward, const Options& options);

/// Refuses `sink_probability` and `saved_sink_probability` where they have no meaning.
void check_sink_probability(const char* call, ops::Formula formula, const Options& options);

/// Refuses every option but `dim`, `scale`, `softcap`, the biases, the temperature, `mask` and
/// `lengths`.
void check_only_scores(const char* call, const Options& options);

void check_combination(Operation operation, const Arrays& arrays, const Options& options);

}  // namespace softlight
