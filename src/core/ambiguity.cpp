#include "core/ambiguity.hpp"

#include <algorithm>

namespace softlight {
namespace {

/// `shape` with leading ones, as NumPy aligns it. `rank` is at least the rank of `shape`.
Dims padded(const Dims& shape, int rank) {
  Dims result;
  for (int axis = shape.size(); axis < rank; ++axis) result.push_back(1);
  for (const std::int64_t size : shape) result.push_back(size);
  return result;
}

bool broadcasts(const Dims& shape, const Dims& to) {
  return shape.size() <= to.size() &&
         std::ranges::equal(padded(shape, to.size()), to,
                            [](auto own, auto wanted) { return own == 1 || own == wanted; });
}

class Judge {
 public:
  Judge(const Dims& shape, const Axes& dim)
      : shape_(shape),
        row_axes_(resolve_axes(dim, shape.size())),
        rows_(reduced_shape(shape, dim, true)) {}

  void per_row(const std::string& name, const Dims& given) {
    if (given.size() != rank() - static_cast<int>(row_axes_.count())) return;
    Dims taken;
    for (int axis = 0, own = 0; axis < rank(); ++axis) {
      taken.push_back(row_axes_[axis] ? 1 : given[own++]);
    }
    const Dims by_numpy = padded(given, rank());
    if (taken == by_numpy || !broadcasts(taken, rows_) || !broadcasts(by_numpy, rows_)) return;
    warn(name + (" has shape " + to_string(given)) + ", which beside " + to_string(shape_) +
         " is taken as " + to_string(taken) + ", where NumPy's broadcasting would take it as " +
         to_string(by_numpy) + "; give it the one of those two shapes that you mean");
  }

  void loss_mask(const Dims& given) {
    if (!broadcasts(given, rows_) || rows_ == shape_) return;
    if (std::ranges::all_of(given, [](auto size) { return size == 1; })) return;
    warn("mask has shape " + to_string(given) +
         ", so it excludes all classes of a row or none. Such a row still counts, and an excluded "
         "target has an infinite loss. To leave rows out, give row_mask, or give them the class "
         "ignore_index. If you do mean classes, expand mask to " +
         to_string(shape_));
  }

  void mask_bits(const Dims& given) {
    if (given.size() > rank() || rows_ == shape_) return;
    const Dims aligned = padded(given, rank());
    for (int axis = 0; axis < rank(); ++axis) {
      if (row_axes_[axis] && (aligned[axis] != shape_[axis] || shape_[axis] == 0)) return;
    }
    warn("mask is int32 of shape " + to_string(given) +
         ", with a number for each class, but it is read as bits, 32 classes to a number. Give "
         "booleans if you mean 1 for included, and else only the words that hold classes");
  }

  /// Warns of a list of biases that was probably meant as one stacked array. Two arrays of one
  /// shape are the list's normal use, unless they are 0-d.
  void bias_list(const std::vector<Dims>& given) {
    if (given.size() < 2 || (given.size() == 2 && !given[0].empty())) return;
    if (std::ranges::count(given, given[0]) != std::ssize(given)) return;
    if (given[0].size() >= rank()) return;
    Dims stacked{std::ssize(given)};
    for (const std::int64_t size : given[0]) stacked.push_back(size);
    if (!broadcasts(stacked, shape_)) return;
    warn("bias is a list of " + std::to_string(given.size()) + " arrays of shape " +
         to_string(given[0]) + ", which are added up; stack them if you mean one bias of shape " +
         to_string(stacked) + ", and else give their sum");
  }

  [[nodiscard]] std::vector<std::string> warnings() const { return warnings_; }

 private:
  [[nodiscard]] int rank() const { return shape_.size(); }
  void warn(const std::string& text) { warnings_.push_back(text); }

  Dims shape_;
  AxisSet row_axes_;
  Dims rows_;
  std::vector<std::string> warnings_;
};

}  // namespace

std::vector<std::string> ambiguities(const FamilyCall& call, const std::vector<Dims>& biases) {
  Slots per_row;
  int mask = -1;
  int bits = -1;
  bool picks_classes = false;
  for (const int slot : each_slot(call.arrays.present() & ~Slots(1))) {
    const ArrayField& field = call.family.field(slot);
    if (field.role != Role::input || slot >= max_arrays) continue;
    per_row[slot] = field.extent == Extent::rows;
    picks_classes |= field.extent == Extent::whole;
    if (field.holds == Holds::booleans && !per_row[slot]) mask = slot;
    if (field.holds == Holds::mask && call.arrays[slot].dtype == DType::i32) bits = slot;
  }
  const bool masks_loss = picks_classes && mask >= 0;
  if (per_row.none() && !masks_loss && bits < 0 && biases.empty()) return {};
  try {
    Judge judge(call.arrays[call.source()].shape, call.settings.dim());
    for (const int slot : each_slot(per_row)) {
      judge.per_row(call.family.keyword_of(slot, call.backward), call.arrays[slot].shape);
    }
    if (masks_loss) judge.loss_mask(call.arrays[mask].shape);
    if (bits >= 0) judge.mask_bits(call.arrays[bits].shape);
    judge.bias_list(biases);
    return judge.warnings();
  } catch (const Error&) {
    return {};  // a bad dim or a missing array, which the call reports with the argument's name
  }
}

}  // namespace softlight
