#include "core/dropout.hpp"

#include <cmath>

#include "core/overlap.hpp"

namespace softlight {
namespace {

constexpr TypeRange seed_types{DType::boolean, DType::i64, "i64, boolean and u8 are"};

std::int64_t packed_bytes(std::int64_t elements) { return (elements + 7) / 8; }

/// Does not depend on the caller's rounding mode.
std::uint32_t round_to_even(double value) {
  const auto below = static_cast<std::uint32_t>(value);
  const double excess = value - below;
  return below + (excess > 0.5 || (excess == 0.5 && below % 2 == 1) ? 1 : 0);
}

void require_shape(const CheckedView& view, const Dims& shape, const char* what) {
  if (view.shape == shape) return;
  refuse(view.name,
         "has shape " + to_string(view.shape) + "; " + what + " needs " + to_string(shape));
}

DropoutRule rule_for_any_chance(double chance, const Seed& seed, std::int64_t elements) {
  DropoutRule rule{ops::Dropout::drawn, round_to_even(chance * 65536), {}};
  if (const auto* philox = std::get_if<Philox>(&seed)) {
    rule.philox = *philox;
    return rule;
  }
  const auto* array = std::get_if<ConstView>(&seed);
  if (array == nullptr) refuse("seed", "is missing; dropout needs a seed or a mask");

  const CheckedView view("seed", *array, seed_types);
  rule.data = view.data;
  rule.stride = view.strides[0];
  if (view.dtype == DType::boolean) {
    rule.kind = ops::Dropout::byte_mask;
  } else if (view.dtype == DType::u8) {
    rule.kind = ops::Dropout::bit_mask;
    require_shape(view, {packed_bytes(elements)}, "a packed mask");
  } else if (view.dtype == DType::i64) {
    rule.kind = ops::Dropout::drawn_from_array;
    require_shape(view, {2}, "a (seed, offset)");
  } else {
    throw Error(ErrorKind::type,
                std::string("seed has dtype i32; ") + seed_types.text + " allowed");
  }
  return rule;
}

void check_chance(double chance) {
  if (chance >= 0 && chance <= 1) return;
  refuse("dropout", "is " + to_string(chance) + "; it must be from 0 to 1");
}

}  // namespace

DropoutRule make_dropout_rule(double chance, const Seed& seed, std::int64_t elements) {
  check_chance(chance);
  return chance == 0 ? DropoutRule{} : rule_for_any_chance(chance, seed, elements);
}

MaskProblem make_mask_problem(const Dims& shape, double chance, const Seed& seed, const View& out) {
  check_chance(chance);
  const std::int64_t elements = check_shape("the array", shape);
  const CheckedView mask("out", out, mask_types);
  const bool packed = out.dtype == DType::u8;
  require_shape(mask, packed ? Dims{packed_bytes(elements)} : shape,
                packed ? "a packed mask" : "the mask");
  if (mask.strides !=
      CheckedView("out", View(out.data, out.dtype, out.shape), mask_types).strides) {
    refuse("out", "has strides " + to_string(out.strides) + "; a mask must be row-major");
  }
  if (const auto* array = std::get_if<ConstView>(&seed)) {
    const CheckedView numbers("seed", *array, {DType::i64, DType::i64, "only i64 is"});
    check_no_overlap(mask, numbers, false);
  }
  return {rule_for_any_chance(chance, seed, elements), elements, out.data, packed};
}

}  // namespace softlight
