// A family of calls, declared once as a table. The front ends hold no code for any one family: they
// bind arguments, make results, save for the backward pass and batch by what the table says.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/checks.hpp"
#include "softlight/shard.hpp"

namespace softlight {

/// What the elements of an array are. A front end converts what it is given to suit.
enum class Holds : std::uint8_t {
  values,  // floats; most libraries also take integers, as f64
  floats,
  integers,
  booleans,
  mask,    // booleans, or bits in i32
  target,  // integers or floats
  seed,
  seeds,     // one (seed, offset), or one for each row
  opaque,    // what softlight itself made
  anything,  // only the shape counts
};

/// How an array's shape follows that of the call's first array. This decides where a batch axis
/// goes.
enum class Extent : std::uint8_t {
  whole,      // it has every axis that matters to it
  broadcast,  // to the first array, from the last axis
  rows,       // one value a row
  records,    // flat, with the rows' numbers in order
  shared,     // one for all rows; a batch that maps it takes a call for each example
};

enum class Role : std::uint8_t {
  input,
  result,
  hidden,  // a result that only the backward pass sees
};

enum class Gradient : std::uint8_t {
  none,
  yes,
  required,      // a result whose absent gradient must be given as zeros
  own_call,      // a result whose gradient takes a backward call by itself; the calls add up
  by_front_end,  // an input whose gradient the framework's own operations give
  refused,       // an input that may not ask for one
};

struct ArrayField {
  std::string_view name;
  Role role;
  Holds holds;
  Extent extent;
  Gradient gradient = Gradient::none;
  /// The caller's name for the array, if not `name`. An option with the same keyword takes numbers.
  std::string_view keyword = {};
};

enum class Kind : std::uint8_t {
  flag,
  integer,
  size,  // an integer that sets a result's shape, so a graph must not make it symbolic
  number,
  choice,  // one of a few words
  dtype,   // the choice of a float type
  axis,
  axes,
  window,
  philox,
};

struct OptionField {
  std::string_view name;
  Kind kind;
  /// The default value. Empty for an option that may be absent.
  std::optional<double> fallback = std::nullopt;
  std::span<const std::string_view> choices = {};
  std::string_view keyword = {};
};

inline constexpr int max_arrays = 16;
inline constexpr int max_options = 21;
inline constexpr std::array<std::string_view, 4> dtype_choices{"f16", "bf16", "f32", "f64"};

/// An array's slot is its place in the table. The gradients' slots come after those of all arrays.
constexpr int gradient_of(int slot) { return slot + max_arrays; }
inline constexpr int slot_count = gradient_of(max_arrays);
using Slots = std::bitset<slot_count>;

/// The slots of a set, in order: `for (const int slot : each_slot(slots))`.
struct SlotRange {
  [[nodiscard]] SlotRange begin() const { return *this; }
  [[nodiscard]] static SlotRange end() { return {0}; }
  int operator*() const { return std::countr_zero(bits); }
  void operator++() { bits &= bits - 1; }
  bool operator==(const SlotRange&) const = default;

  std::uint64_t bits;
};
inline SlotRange each_slot(Slots slots) { return {slots.to_ulong()}; }

/// The values of a call's options, by their places in the table. `dim` comes first in every table.
class Settings {
 public:
  explicit Settings(std::span<const OptionField> fields);

  /// Whether the option was given, and not left to its fallback.
  [[nodiscard]] bool has(int option) const { return given_[option]; }
  [[nodiscard]] bool flag(int option) const { return integer(option) != 0; }
  [[nodiscard]] double number(int option) const { return std::bit_cast<double>(integer(option)); }
  /// Also reads the index of a choice, and either half of a pair.
  [[nodiscard]] std::int64_t integer(int option, int half = 0) const {
    return values_[option][half];
  }
  [[nodiscard]] const Axes& dim() const { return dim_; }
  [[nodiscard]] DType dtype(int option, DType otherwise) const {
    return has(option) ? static_cast<DType>(integer(option)) : otherwise;
  }

  void set_integer(int option, std::int64_t first, std::int64_t second = 0) {
    values_[option] = {first, second};
    given_[option] = true;
  }
  void set_number(int option, double value) {
    set_integer(option, std::bit_cast<std::int64_t>(value));
  }
  void set_dim(const Axes& dim) {
    dim_ = dim;
    given_[0] = true;
  }

 private:
  std::bitset<max_options> given_;
  std::array<std::array<std::int64_t, 2>, max_options> values_{};
  Axes dim_ = -1;
};

/// A call's arrays by slot. An empty slot costs nothing to make: a small call is bound by host
/// time.
class Views {
 public:
  Views() {}  // NOLINT(modernize-use-equals-default): that would fill the slots with zeros

  [[nodiscard]] Slots present() const { return present_; }
  [[nodiscard]] bool has(int slot) const { return present_[slot]; }
  [[nodiscard]] const View& operator[](int slot) const { return slots_[slot].view; }
  void set(int slot, const View& view) {
    new (&slots_[slot].view) View(view);
    present_[slot] = true;
  }
  /// Copies the array, if there is one, to a field of the C++ API.
  template <class Field>
  void copy(int slot, std::optional<Field>& field) const {
    if (has(slot)) field.emplace((*this)[slot]);
  }

 private:
  union Slot {
    Slot() {}  // NOLINT(modernize-use-equals-default)
    View view;
  };

  Slots present_;
  std::array<Slot, slot_count> slots_;
};

/// The shape of an array that a call writes. It is a rule and not a list of sizes, since a tracer's
/// sizes may be symbolic.
struct Output {
  int slot = 0;
  DType dtype = DType::f32;
  /// The output has the shape of the array in this slot, less the axes of `without`.
  int like = 0;
  AxisSet without = {};
  bool keepdim = false;
  /// If false, the axes lie in memory in the order of those of `like`.
  bool row_major = false;

  /// If set, the output is flat, of size (`each` x that shape's elements + the elements of the
  /// array `plus` + `extra`) / `divisor`. Only `extra` counts if the axes of `without` have fewer
  /// than `least_removed` elements.
  struct Flat {
    std::int64_t each = 1;
    std::optional<int> plus = std::nullopt;
    std::int64_t extra = 0;
    std::int64_t divisor = 1;
    std::int64_t least_removed = 0;
  };
  std::optional<Flat> flat = std::nullopt;
  /// With `keepdim`, the size of each axis of `without`.
  std::int64_t kept_size = 1;
};

/// A call's outputs, in the order of their slots.
class Outputs {
 public:
  void add(const Output& output) { items_.at(count_++) = output; }
  [[nodiscard]] const Output* begin() const { return items_.data(); }
  [[nodiscard]] const Output* end() const { return items_.data() + count_; }

 private:
  std::array<Output, 6> items_;
  std::size_t count_ = 0;
};

/// A family's arrays or options. A table too large for a call does not compile.
template <class Field, int most>
struct Table : std::span<const Field> {
  template <std::size_t count>
  constexpr Table(const std::array<Field, count>& fields) : std::span<const Field>(fields) {
    static_assert(count <= most, "raise max_arrays or max_options");
  }
};

struct FamilyCall;

struct Family {
  /// XLA knows the family as softlight_<name>.
  std::string_view name;
  /// PyTorch knows it as softlight::<operator_name>, and the same with _backward.
  std::string_view operator_name;
  /// The inputs first, led by the one that sets the shape.
  Table<ArrayField, max_arrays> arrays;
  Table<OptionField, max_options> options;

  /// Lists what the call writes. An output that is set already is the caller's `out`.
  Outputs (*outputs)(const FamilyCall&);
  /// Checks the call, which has all its outputs by now, and runs it.
  void (*run)(const FamilyCall&, const Context&);
  /// The inputs and results of a forward call that its backward call needs.
  Slots (*saved)(const FamilyCall&);
  /// Whether the examples of a batch can be the rows of one call.
  bool (*folds)(const FamilyCall&);
  /// How many numbers a call on a shard exchanges; nothing if it takes one step. Null in a family
  /// that has no shards.
  std::optional<std::int64_t> (*partial_size)(const FamilyCall&) = nullptr;

  /// Returns the slot, or -1. An array's gradient is named "grad_" and then the array's name.
  [[nodiscard]] int find_array(std::string_view array) const;
  [[nodiscard]] int find_option(std::string_view option) const;
  [[nodiscard]] const ArrayField& field(int slot) const { return arrays[slot % max_arrays]; }
  [[nodiscard]] std::string name_of(int slot) const;
  /// What the caller of a forward or a backward call names the array.
  [[nodiscard]] std::string keyword_of(int slot, bool backward) const;
};

/// One call, forward or backward. A backward call has what its forward call saved, and the
/// gradients of its results.
struct FamilyCall {
  FamilyCall(const Family& family, bool backward)
      : family(family), backward(backward), settings(family.options) {}
  FamilyCall(const Family& family, bool backward, const Settings& settings)
      : family(family), backward(backward), settings(settings) {}

  /// The slot of the array that sets the shape and the device: the first input, or a saved result.
  [[nodiscard]] int source() const;
  [[nodiscard]] AxisSet row_axes() const;
  [[nodiscard]] Dims shape_of(const Output& output) const;
  /// Refuses the array in `slot` unless it is on the source's device.
  void check_device(int slot, Device device, Device wanted) const;
  /// Adds the wanted gradients of all inputs but the first, each shaped like its input.
  void add_gradients(Outputs& outputs) const;

  const Family& family;
  bool backward;
  Settings settings;
  Views arrays;
  /// The inputs that get a gradient, from this call or from the backward call that will follow.
  Slots wanted;
  std::optional<Shard> shard;
  /// The arrays are placeholders, and an opaque one may have any size.
  bool only_checks = false;
};

/// The place of `name` in a table, so that a misspelt one does not compile.
template <class Field, std::size_t count>
consteval int place_of(const std::array<Field, count>& fields, std::string_view name) {
  for (std::size_t place = 0; place < count; ++place) {
    if (fields[place].name == name) return static_cast<int>(place);
  }
  throw "the table has no such name";
}

/// Concatenates tables.
template <class Field, std::size_t... counts>
consteval auto joined(const std::array<Field, counts>&... parts) {
  std::array<Field, (counts + ...)> fields{};
  auto next = fields.begin();
  ((next = std::ranges::copy(parts, next).out), ...);
  return fields;
}

}  // namespace softlight
