// The memory of one input. A view may be wrong in any way but one: every element that it describes
// exists, in a block with no slack, so that a sanitizer sees any access beside it.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "fuzz/choices.hpp"
#include "softlight/softlight.h"

namespace softlight::fuzz {

using Shape = std::vector<std::int64_t>;
/// The value of each element, by its number in row-major order.
using Contents = std::function<double(std::int64_t)>;

class Arena {
 public:
  explicit Arena(Choices& choices) : choices_(choices) {}

  /// Without `contents`, seeded numbers with a few special ones. It may give null.
  const sl_view* input(int dtype, Shape shape, const Contents& contents = {});
  const sl_view* output(int dtype, Shape shape);
  /// Row-major, unless it is spoilt.
  const sl_view* dense_output(int dtype, Shape shape);
  /// Lets calls write to an input.
  const sl_view* in_place(const sl_view* view);

  /// A copy that lasts as long as the arena.
  template <class Value>
  Value* keep(const Value& value) {
    const auto copy = std::make_shared<Value>(value);
    kept_.push_back(copy);
    return copy.get();
  }
  const std::int64_t* keep_all(const Shape& values) { return keep(values)->data(); }

  /// Ends the process if `call` fails in a way that it may not, writes though it fails, or changes
  /// an input. Returns whether it succeeded.
  bool check(const char* name, const std::function<sl_status()>& call);

 private:
  struct Block {
    std::vector<std::byte> bytes;
    bool is_output = false;
  };

  const sl_view* make(int dtype, Shape shape, bool is_output, bool is_dense,
                      const Contents& contents);
  void spoil(Shape& shape);
  Shape strides_for(const Shape& shape, bool is_output);
  std::byte* block_of(std::size_t size, bool is_output);
  void fill(const sl_view& view, const Contents& contents);

  Choices& choices_;
  std::vector<Block> blocks_;
  std::vector<std::shared_ptr<void>> kept_;
};

/// For each entry point, how many calls it accepted and refused.
struct Tally {
  long accepted = 0;
  long refused = 0;
};
std::map<std::string, Tally>& tallies();

}  // namespace softlight::fuzz
