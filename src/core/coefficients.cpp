#include "core/coefficients.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/checks.hpp"

namespace softlight {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

void check_numbers(const Options& options, bool may_be_greedy) {
  const auto refuse_number = [](const char* name, double value, const std::string& allowed) {
    refuse(name, "is " + to_string(value) + "; it must be " + allowed);
  };
  const double temperature = options.temperature;
  if (!std::isfinite(options.scale)) refuse_number("scale", options.scale, "finite");
  if (!std::isfinite(temperature) || temperature < 0 || (temperature == 0 && !may_be_greedy)) {
    refuse_number("temperature", temperature,
                  may_be_greedy ? "finite and above 0, or 0 for greedy" : "finite and above 0");
  }
  if (options.row_temperature && temperature != 1) {
    refuse_number("temperature", temperature, "left at 1 beside row_temperature");
  }
  if (options.softcap && !(std::isfinite(*options.softcap) && *options.softcap > 0)) {
    refuse_number("softcap", *options.softcap, "finite and above 0");
  }
  if (options.sink && options.row_sink)
    refuse_number("sink", *options.sink, "unset beside row_sink");
  if (options.empty != Empty::zero && options.empty != Empty::nan) {
    refuse("empty",
           "is " + std::to_string(static_cast<int>(options.empty)) + "; zero and nan are allowed");
  }
}

double checked_quotient(const char* name, double dividend, double divisor) {
  const double quotient = dividend / divisor;
  if (std::isinf(quotient) || (quotient == 0 && dividend != 0)) {
    refuse(name, "is " + to_string(dividend) + " / " + to_string(divisor) +
                     "; it must be within f64's range");
  }
  return quotient;
}

}  // namespace

bool fits_in_f32(double number) {
  const double size = std::abs(number);
  return size == 0 || (size >= 0x1p-40 && size <= 0x1p40);
}

void set_numbers(Problem& problem, Operation operation, const Options& options) {
  check_numbers(options, problem.recipe.may_be_greedy());
  const bool negated = operation == Operation::softmin || operation == Operation::softmin_backward;
  const double scale = negated ? -options.scale : options.scale;
  const bool greedy = options.temperature == 0;

  auto& [gain, sharpness, slope, empty_fill] = problem.coefficients;
  auto& [softcap, chain, sink, keep_scale] = problem.extras;
  softcap = options.softcap.value_or(0);
  sink = options.sink.value_or(-infinity);
  keep_scale = options.dropout == 1 ? 0 : 1 / (1 - options.dropout);
  empty_fill = options.empty == Empty::nan ? std::numeric_limits<double>::quiet_NaN() : 0.0;

  const bool only_scaled = !options.softcap && !options.row_temperature && !options.bias[0] &&
                           !options.bias[1] && !options.grad_bias[0] && !options.grad_bias[1];
  if (only_scaled) {
    // Scale and temperature make one factor. Any part of it above 1 is applied after the maximum is
    // subtracted, so that it cannot overflow.
    slope = greedy ? 0 : checked_quotient("scale / temperature", scale, options.temperature);
    gain = std::clamp(greedy && scale != 0 ? scale * infinity : slope, -1.0, 1.0);
    sharpness = greedy ? infinity : std::max(std::abs(slope), 1.0);
    chain = 1;
  } else {
    slope = greedy ? 0 : checked_quotient("1 / temperature", 1, options.temperature);
    gain = options.softcap ? checked_quotient("scale / softcap", scale, softcap) : scale;
    sharpness = greedy ? infinity : slope;
    chain = scale;
  }

  const bool sink_fits =
      !std::isfinite(sink) || std::abs(sink) <= std::numeric_limits<float>::max();
  if (!fits_in_f32(slope) || !fits_in_f32(gain) || !fits_in_f32(chain) || !fits_in_f32(softcap) ||
      !sink_fits) {
    problem.real = DType::f64;
  }
}

ops::Unrounded<double> unrounded_scores(Problem& problem, const Options& options) {
  set_numbers(problem, Operation::logsumexp, options);
  problem.extras.chain = 1;
  const double scale = options.scale;
  if (!fits_in_f32(scale) || !fits_in_f32(options.temperature)) problem.real = DType::f64;
  if (options.softcap || options.bias[0] || options.bias[1]) {
    return {problem.coefficients.gain, problem.extras.softcap, 1, scale};
  }
  if (scale == 0) return {0, 0, 1, 0};
  return {std::copysign(1.0, scale), 0, std::abs(scale), scale};
}

}  // namespace softlight
