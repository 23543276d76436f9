#include "core/packed.hpp"

#include <charconv>
#include <utility>

namespace softlight {
namespace {

[[noreturn]] void refuse_word(std::string_view word) {
  refuse("a packed call", "has the word '" + std::string(word) +
                              "', which this softlight does not know or which lacks its values");
}

template <class Value>
std::span<const Value> take_next(std::span<const Value>& values, std::size_t count,
                                 std::string_view word) {
  if (count > values.size()) refuse_word(word);
  return std::exchange(values, values.subspan(count)).first(count);
}

void set_option(PackedCall& rest, std::string_view word, FamilyCall& call) {
  const std::string_view name = word.substr(0, word.find('='));
  const std::string_view value = word.substr(std::min(name.size() + 1, word.size()));
  const int option = call.family.find_option(name);
  if (option < 0) refuse_word(word);
  const OptionField& field = call.family.options[option];
  Settings& settings = call.settings;
  if (field.kind == Kind::flag) return settings.set_integer(option, 1);
  if (field.kind == Kind::number) {
    if (!value.empty()) refuse_word(word);  // only Python writes a value here, for its own use
    return settings.set_number(option, take_next(rest.numbers, 1, word)[0]);
  }
  if (!field.choices.empty()) {
    const auto found = std::ranges::find(field.choices, value);
    if (found == field.choices.end()) refuse_word(word);
    return settings.set_integer(option, found - field.choices.begin());
  }
  if (field.kind == Kind::axes && value == "all") return settings.set_dim(Axes::all());

  std::size_t count = 0;
  const bool is_pair = field.kind == Kind::window || field.kind == Kind::philox;
  if (std::from_chars(value.data(), value.data() + value.size(), count).ec != std::errc() ||
      (field.kind != Kind::axes && count != (is_pair ? 2U : 1U))) {
    refuse_word(word);
  }
  const std::span integers = take_next(rest.integers, count, word);
  if (field.kind == Kind::axes || field.kind == Kind::axis) return settings.set_dim(Dims(integers));
  settings.set_integer(option, integers.front(), integers.back());
}

}  // namespace

void unpack(const PackedCall& packed, FamilyCall& call, const std::function<void(int)>& take) {
  for (PackedCall rest = packed; !rest.text.empty();) {
    const std::string_view word = rest.text.substr(0, rest.text.find(' '));
    rest.text.remove_prefix(std::min(word.size() + 1, rest.text.size()));
    const int slot = call.family.find_array(word);
    if (slot < 0) {
      set_option(rest, word, call);
    } else if (slot >= max_arrays && call.family.field(slot).role == Role::input) {
      call.wanted[slot - max_arrays] = true;
    } else {
      take(slot);
    }
  }
}

}  // namespace softlight
