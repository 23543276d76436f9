#include "core/family.hpp"

namespace softlight {
namespace {

constexpr std::string_view gradient_prefix = "grad_";

template <class Field>
int find(std::span<const Field> fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found == fields.end() ? -1 : static_cast<int>(found - fields.begin());
}

}  // namespace

Settings::Settings(std::span<const OptionField> fields) {
  for (int option = 0; const OptionField& field : fields) {
    const double fallback = field.fallback.value_or(0);
    const auto integer = static_cast<std::int64_t>(fallback);
    values_[option++][0] =
        field.kind == Kind::number ? std::bit_cast<std::int64_t>(fallback) : integer;
    if (field.name == "dim") dim_ = integer;
  }
}

int Family::find_array(std::string_view array) const {
  if (!array.starts_with(gradient_prefix)) return find(arrays, array);
  const int slot = find(arrays, array.substr(gradient_prefix.size()));
  return slot < 0 ? slot : gradient_of(slot);
}

int Family::find_option(std::string_view option) const { return find(options, option); }

std::string Family::name_of(int slot) const {
  return std::string(slot < max_arrays ? "" : gradient_prefix).append(field(slot).name);
}

std::string Family::keyword_of(int slot, bool backward) const {
  const ArrayField& own = field(slot);
  const bool is_first_result =
      own.role == Role::result && field(slot - 1).role == Role::input;  // an input comes first
  if (backward ? slot == gradient_of(0) : is_first_result) return "out";
  if (slot >= max_arrays) return is_first_result ? "grad" : name_of(slot);
  return std::string(own.keyword.empty() ? own.name : own.keyword);
}

int FamilyCall::source() const {
  for (int slot = 1; !arrays.has(0) && slot < std::ssize(family.arrays); ++slot) {
    if (arrays.has(slot) && family.arrays[slot].role == Role::result) return slot;
  }
  if (!arrays.has(0)) refuse(family.keyword_of(0, backward).c_str(), "is missing");
  return 0;
}

AxisSet FamilyCall::row_axes() const {
  return resolve_axes(settings.dim(), arrays[source()].shape.size());
}

Dims FamilyCall::shape_of(const Output& output) const {
  Dims shape;
  for (int axis = 0; const std::int64_t size : arrays[output.like].shape) {
    const bool is_reduced = output.without[axis++];
    if (!is_reduced || output.keepdim) shape.push_back(is_reduced ? output.kept_size : size);
  }
  if (!output.flat) return shape;
  const auto& [each, plus, extra, divisor, least_removed] = *output.flat;
  const Dims removed = reduced(arrays[output.like].shape, ~output.without, false);
  if (least_removed > 0 && check_shape("an array", removed) < least_removed)
    return {extra / divisor};
  const std::int64_t more = plus ? check_shape("an array", arrays[*plus].shape) : 0;
  const std::int64_t own = check_shape("a result", {each, check_shape("an array", shape)});
  return {(own + more + extra) / divisor};
}

void FamilyCall::check_device(int slot, Device device, Device wanted) const {
  if (device == wanted) return;
  refuse_device(family.keyword_of(slot, backward), to_string(device), to_string(wanted));
}

void FamilyCall::add_gradients(Outputs& outputs) const {
  for (int slot = 1; slot < std::ssize(family.arrays); ++slot) {
    if (!wanted[slot] || family.arrays[slot].gradient != Gradient::yes) continue;
    if (!arrays.has(slot)) refuse(family.name_of(gradient_of(slot)).c_str(), "needs its array");
    outputs.add({.slot = gradient_of(slot), .dtype = arrays[slot].dtype, .like = slot});
  }
}

}  // namespace softlight
