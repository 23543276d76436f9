// The arrays and options that make scores, shared by every family on rows. In a family's tables
// they come right after the first array and after `dim`.
#pragma once

#include "core/family.hpp"

namespace softlight {

inline constexpr auto score_arrays = std::to_array<ArrayField>({
    {"bias", Role::input, Holds::floats, Extent::broadcast, Gradient::yes},
    {"second_bias", Role::input, Holds::floats, Extent::broadcast, Gradient::yes, "bias"},
    {"row_temperature", Role::input, Holds::floats, Extent::rows, Gradient::yes, "temperature"},
    {"row_sink", Role::input, Holds::floats, Extent::rows, Gradient::yes, "sink"},
    {"mask", Role::input, Holds::booleans, Extent::broadcast},
    {"lengths", Role::input, Holds::integers, Extent::rows},
});

/// The same, for a family that gives them no gradient.
inline constexpr auto constant_score_arrays = [] {
  auto fields = score_arrays;
  for (ArrayField& field : fields) {
    if (field.gradient == Gradient::yes) field.gradient = Gradient::refused;
  }
  return fields;
}();

/// In the order of Empty.
inline constexpr std::array<std::string_view, 2> empty_choices{"zero", "nan"};

/// In the order of Reduction.
inline constexpr std::array<std::string_view, 3> reduction_choices{"mean", "sum", "none"};

inline constexpr auto score_options = std::to_array<OptionField>({
    {"scale", Kind::number, 1},
    {"softcap", Kind::number},
    {"temperature", Kind::number, 1},
    {"sink", Kind::number},
    {"causal", Kind::flag, 0},
    {"window", Kind::window},
    {"diagonal", Kind::integer},
    {"empty", Kind::choice, 0, empty_choices},
    {"batch_invariant", Kind::flag, 0},
});

/// Reads `dim`, the score options, the score arrays and their gradients from `call`.
void read_scores(const FamilyCall& call, Options& options);

/// From the array in `slot`, or else from the option.
Seed read_seed(const FamilyCall& call, int slot, int option);

/// The type of the arithmetic for the call's inputs, and a result of `dtype`.
DType arithmetic_type(const FamilyCall& call, DType dtype);

}  // namespace softlight
