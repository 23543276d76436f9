#include "fuzz/arena.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "support/random.hpp"

namespace softlight::fuzz {
namespace {

constexpr double most_elements = 1 << 15;

/// Negative sizes count as their magnitude.
double elements_of(const Shape& shape) {
  double count = 1;
  for (const std::int64_t size : shape) count *= std::abs(static_cast<double>(size));
  return count;
}

/// Whether there are elements, and few enough for any memory to hold.
bool could_exist(const Shape& shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return size > 0; }) &&
         elements_of(shape) <= 0x1p62;
}

[[noreturn]] void fail(const char* name, const char* complaint) {
  std::fprintf(stderr, "%s %s (last error: %s)\n", name, complaint, sl_last_error());
  std::abort();
}

}  // namespace

std::map<std::string, Tally>& tallies() {
  static std::map<std::string, Tally> all;
  return all;
}

const sl_view* Arena::input(int dtype, Shape shape, const Contents& contents) {
  return make(dtype, std::move(shape), false, false, contents);
}

const sl_view* Arena::output(int dtype, Shape shape) {
  return make(dtype, std::move(shape), true, false, {});
}

const sl_view* Arena::dense_output(int dtype, Shape shape) {
  return make(dtype, std::move(shape), true, true, {});
}

const sl_view* Arena::in_place(const sl_view* view) {
  for (Block& block : blocks_) {
    const std::less<const void*> before;
    if (view == nullptr || before(view->data, block.bytes.data())) continue;
    block.is_output =
        block.is_output || before(view->data, block.bytes.data() + block.bytes.size());
  }
  return view;
}

void Arena::spoil(Shape& shape) {
  const auto axis = choices_.below(static_cast<int>(shape.size()) + 1);
  if (axis == std::ssize(shape)) {
    shape.insert(shape.begin(), choices_.pick({1, 1, 14, 16}), 1);
  } else if (choices_.one_in(4)) {
    shape.erase(shape.begin() + axis);
  } else {
    shape[axis] = choices_.pick<std::int64_t>({0, 1, 2, 7, -1, INT64_MAX, INT64_MIN, 1LL << 61});
  }
}

Shape Arena::strides_for(const Shape& shape, bool is_output) {
  Shape strides(shape.size());
  const bool exists = could_exist(shape);
  const bool transposed = choices_.one_in(3);
  std::int64_t next = choices_.pick({1, 1, 1, 2});
  for (std::size_t turn = 0; turn < shape.size(); ++turn) {
    const std::size_t axis = transposed ? turn : shape.size() - 1 - turn;
    strides[axis] = next * choices_.pick({1, 1, 1, 1, -1, is_output ? 1 : 0});
    if (choices_.spoils()) strides[axis] = choices_.below(9) - 4;
    // No element is reached by these.
    if (!exists || shape[axis] == 1) strides[axis] = choices_.integer(strides[axis]);
    if (exists && shape[axis] > 1) next = next * shape[axis] + choices_.pick({0, 0, 0, 3});
  }
  return strides;
}

std::byte* Arena::block_of(std::size_t size, bool is_output) {
  if (!blocks_.empty() && choices_.spoils()) {
    Block& shared = blocks_[choices_.byte() % blocks_.size()];
    if (shared.bytes.size() >= size) {
      shared.is_output = shared.is_output || is_output;
      return shared.bytes.data();
    }
  }
  blocks_.push_back({std::vector<std::byte>(size), is_output});
  return blocks_.back().bytes.data();
}

const sl_view* Arena::make(int dtype, Shape shape, bool is_output, bool is_dense,
                           const Contents& contents) {
  if (choices_.spoils()) return nullptr;
  if (choices_.spoils()) dtype = choices_.below(10) - 1;
  if (choices_.spoils()) spoil(shape);
  while (could_exist(shape) && elements_of(shape) > most_elements) {
    std::int64_t& longest = *std::ranges::max_element(shape);
    longest = std::min<std::int64_t>(longest / 2, 1000);
  }
  const bool exists = could_exist(shape);
  const bool is_strided = is_dense ? choices_.spoils() : choices_.one_in(2);
  const Shape strides = is_strided ? strides_for(shape, is_output)
                        : exists   ? test::row_major(shape).strides
                                   : Shape{};

  std::int64_t before = choices_.pick({0, 0, 1, 3});
  std::int64_t after = exists ? 1 : 0;
  for (std::size_t axis = 0; exists && axis < shape.size(); ++axis) {
    const std::int64_t reach = (shape[axis] - 1) * strides[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  const bool is_known = dtype >= SL_F16 && dtype <= SL_I64;
  const int bytes = is_known ? test::format_of(static_cast<DType>(dtype)).bytes : 8;
  const int skew = choices_.spoils() ? 1 : 0;
  std::byte* block = block_of((before + after) * bytes + skew, is_output);
  sl_view* view =
      keep(sl_view{block + before * bytes + skew, dtype, static_cast<std::int32_t>(shape.size()),
                   keep_all(shape), keep_all(strides)});
  if (exists && is_known) fill(*view, contents);

  if (!is_strided) view->strides = nullptr;
  if (choices_.spoils()) view->data = nullptr;
  if (choices_.spoils()) view->shape = nullptr;
  if (choices_.spoils()) view->rank = choices_.pick({-1, 17, INT32_MAX});
  return view;
}

void Arena::fill(const sl_view& view, const Contents& contents) {
  const auto dtype = static_cast<DType>(view.dtype);
  const Shape offsets = test::offsets_of({view.shape, view.shape + view.rank},
                                         {view.strides, view.strides + view.rank});
  const int bytes = test::format_of(dtype).bytes;
  const auto at = [&](std::size_t place) {
    return static_cast<std::byte*>(const_cast<void*>(view.data)) + offsets[place] * bytes;
  };
  test::Random random(choices_.byte());
  const bool is_float = dtype <= DType::f64;
  for (std::int64_t place = 0; place < std::ssize(offsets); ++place) {
    const double value =
        contents ? contents(place) : static_cast<double>(random.between(-20, 60)) / 8;
    const bool fits = is_float || dtype == DType::i64 || (bytes == 4 && std::abs(value) < 0x1p31);
    test::store(dtype, at(place), fits ? value : static_cast<double>(value > 0));
  }
  for (int count = is_float ? choices_.pick({0, 0, 1, 5}) : 0; count > 0; --count) {
    test::store(dtype, at(random.bits() % offsets.size()), choices_.special());
  }
  while (choices_.spoils()) {
    std::byte* element = at(choices_.byte() % offsets.size());
    for (int index = 0; index < bytes; ++index) element[index] = std::byte{choices_.byte()};
    if (choices_.one_in(2)) std::fill(element + 1, element + bytes, std::byte{0});
  }
}

bool Arena::check(const char* name, const std::function<sl_status()>& call) {
  const std::vector<Block> before = blocks_;
  const sl_status status = call();
  const bool accepted = status == SL_OK;
  if (status < SL_OK || status > SL_ERROR_INDEX)
    fail(name, "gave a status that no CPU call this small may");
  if (!accepted && *sl_last_error() == '\0') fail(name, "failed without a message");
  for (std::size_t index = 0; index < before.size(); ++index) {
    if ((accepted && before[index].is_output) || before[index].bytes == blocks_[index].bytes)
      continue;
    fail(name, accepted ? "changed an input" : "wrote though it failed");
  }
  Tally& tally = tallies()[name];
  ++(accepted ? tally.accepted : tally.refused);
  return accepted;
}

}  // namespace softlight::fuzz
