// The calls on sparse tensors and segments.
#include <algorithm>

#include "fuzz/calls.hpp"
#include "softlight/sparse.h"
#include "support/random.hpp"

namespace softlight::fuzz {
namespace {

/// Patterns of one shape, and the shapes of their values.
class Tensor {
 public:
  Tensor(Choices& choices, Arena& arena)
      : choices_(choices), arena_(arena), random_(choices.byte()), layout_(choices.below(5)) {
    const bool is_compressed = layout_ == SL_CSR || layout_ == SL_CSC;
    batch_.resize(is_compressed ? choices.pick({0, 0, 1, 2}) : 0);
    sparse_.resize(is_compressed ? 2 : layout_ == SL_COO ? choices.pick({2, 1, 3}) : 1);
    dense_.resize(choices.pick({0, 0, 1, 2}));
    for (std::int64_t& size : batch_) size = choices.pick({2, 1, 3, 0});
    for (std::int64_t& size : dense_) size = choices.pick({2, 1, 17, 8, 0});
    for (std::int64_t& size : sparse_) {
      size = choices.pick<std::int64_t>({5, 1, 3, 40, 300, 0, layout_ == SL_COO ? 1LL << 40 : 2});
    }
  }

  [[nodiscard]] bool has_segments() const { return layout_ >= SL_SEGMENT_OFFSETS; }
  [[nodiscard]] Shape shape() const { return joined(batch_, sparse_, dense_); }
  /// Of the latest pattern.
  [[nodiscard]] Shape values() const { return joined(batch_, {entries_}, dense_); }

  sl_pattern* pattern(bool coalesced) {
    choose_positions(coalesced && !has_segments());
    sl_pattern* pattern = arena_.keep(sl_pattern SL_PATTERN_INIT);
    pattern->layout = choices_.constant(layout_);
    pattern->coalesced = (coalesced || has_segments()) != choices_.spoils();
    if (!has_segments()) {
      Shape sizes = shape();
      for (std::int64_t& size : sizes) size = choices_.integer(size);
      pattern->rank = static_cast<std::int32_t>(sizes.size());
      pattern->shape = arena_.keep_all(sizes);
    }
    if (layout_ == SL_COO) {
      add_coordinates(*pattern);
    } else if (layout_ == SL_SEGMENT_IDS) {
      pattern->indices = coordinate(0);
      if (choices_.one_in(2)) pattern->segments = arena_.keep(choices_.integer(sparse_[0]));
    } else {
      add_offsets(*pattern);
    }
    choices_.resize(*pattern);
    return pattern;
  }

  void coalesce(const sl_pattern* pattern, const sl_context* context) {
    std::int64_t count = entries_;
    for (const std::int64_t size : batch_) count *= size;
    const sl_view* given = arena_.input(any_float(choices_), values());
    const sl_view* indices =
        arena_.output(index_type(), {std::ssize(batch_) + std::ssize(sparse_), count});
    const sl_view* sums = arena_.output(any_float(choices_), joined({}, {count}, dense_));
    const sl_view* used = arena_.output(SL_I64, {});
    std::size_t size = 0;
    arena_.check("sl_coalesce_workspace_size", [&] {
      return sl_coalesce_workspace_size(pattern, given, indices, sums, used, context, &size);
    });
    arena_.check("sl_coalesce",
                 [&] { return sl_coalesce(pattern, given, indices, sums, used, context); });
  }

 private:
  static Shape joined(Shape first, const Shape& second, const Shape& third) {
    for (const Shape* part : {&second, &third})
      first.insert(first.end(), part->begin(), part->end());
    return first;
  }

  int index_type() { return choices_.pick({SL_I64, SL_I32}); }

  void choose_positions(bool distinct) {
    positions_.assign(std::ranges::count(sparse_, 0) > 0 ? 0 : choices_.byte(), sparse_);
    for (Shape& position : positions_) {
      for (std::int64_t& index : position)
        index = random_.one_in(3) ? index - 1 : random_.between(0, index - 1);
      if (layout_ == SL_CSC) std::ranges::reverse(position);
    }
    const bool may_be_shuffled = layout_ == SL_SEGMENT_IDS || (layout_ == SL_COO && !distinct);
    if (!may_be_shuffled || choices_.one_in(3)) std::ranges::sort(positions_);
    if (distinct)
      positions_.erase(std::unique(positions_.begin(), positions_.end()), positions_.end());
    entries_ = std::ssize(positions_);
  }

  /// By any number, since a spoilt view may have more elements than there are entries.
  [[nodiscard]] double index_at(std::int64_t entry, std::int64_t axis) const {
    return entries_ == 0
               ? 0
               : static_cast<double>(positions_[entry % entries_][axis % std::ssize(sparse_)]);
  }

  const sl_view* coordinate(std::int64_t axis) {
    return arena_.input(index_type(), joined(batch_, {entries_}, {}),
                        [&](std::int64_t place) { return index_at(place, axis); });
  }

  void add_coordinates(sl_pattern& pattern) {
    if (!choices_.one_in(3)) {
      pattern.indices =
          arena_.input(index_type(), {std::ssize(sparse_), entries_}, [&](std::int64_t place) {
            return index_at(place, place / std::max<std::int64_t>(entries_, 1));
          });
      return;
    }
    auto* views = arena_.keep(std::vector<sl_view>());
    for (std::int64_t axis = 0; axis < std::ssize(sparse_); ++axis) {
      if (const sl_view* view = coordinate(axis)) views->push_back(*view);
    }
    pattern.indices = views->data();
    pattern.index_arrays =
        choices_.spoils() ? choices_.pick({0, -1}) : static_cast<std::int32_t>(views->size());
  }

  void add_offsets(sl_pattern& pattern) {
    const std::int64_t lines = sparse_[layout_ == SL_CSC ? 1 : 0];
    pattern.offsets =
        arena_.input(index_type(), joined(batch_, {lines + 1}, {}), [&](std::int64_t place) {
          return static_cast<double>(
              std::ranges::lower_bound(positions_, Shape{place % (lines + 1)}) -
              positions_.begin());
        });
    if (layout_ != SL_SEGMENT_OFFSETS) pattern.indices = coordinate(1);
  }

  Choices& choices_;
  Arena& arena_;
  test::Random random_;
  int layout_;
  Shape batch_;
  Shape sparse_;
  Shape dense_;
  std::vector<Shape> positions_;
  std::int64_t entries_ = 0;
};

void group(Choices& choices, Arena& arena, sl_pattern* pattern, std::int64_t dim,
           const sl_context* context) {
  std::size_t size = 0;
  std::size_t workspace = 0;
  if (!arena.check("sl_prepared_sizes",
                   [&] { return sl_prepared_sizes(pattern, dim, context, &size, &workspace); }))
    return;
  if (choices.one_in(6)) size /= 2;
  void* memory = arena.keep(std::vector<std::byte>(size))->data();
  arena.check("sl_prepare_pattern",
              [&] { return sl_prepare_pattern(pattern, dim, memory, size, context); });
}

}  // namespace

void call_sparse(Choices& choices, Arena& arena) {
  Tensor tensor(choices, arena);
  const sl_context* context = any_context(choices, arena);
  if (!tensor.has_segments() && choices.one_in(5))
    return tensor.coalesce(tensor.pattern(false), context);

  sl_pattern* pattern = tensor.pattern(true);
  const Shape values = tensor.values();
  const std::int64_t dim =
      choices.integer(tensor.has_segments() ? 0 : choices.byte() % tensor.shape().size());
  sl_sparse_options options = SL_SPARSE_OPTIONS_INIT;
  if (!choices.one_in(4)) options.dim = &dim;
  options.scale = choices.number({1, 0.3, -2, 0});
  options.temperature = choices.number({1, 1, 0.5, 3, 0});
  options.empty = choices.constant(choices.below(2));

  const int operation =
      choices.pick({SL_SOFTMAX, SL_SOFTMIN, SL_LOG_SOFTMAX}) + 4 * choices.below(2);
  const bool backward = operation >= SL_SOFTMAX_BACKWARD;
  sl_arrays arrays = SL_ARRAYS_INIT;
  const sl_view* main = arena.input(any_float(choices), values);
  (backward && choices.one_in(2) ? arrays.y : arrays.x) = main;
  if (backward) {
    const int kind = tensor.has_segments() && !choices.spoils() ? 0 : choices.below(3);
    if (kind == 1) options.grad_pattern = tensor.pattern(choices.one_in(2));
    options.dense_grad = kind == 2 || choices.spoils();
    main = arrays.grad =
        arena.input(any_float(choices), kind == 2 ? tensor.shape() : tensor.values());
  }
  arrays.out = choices.one_in(6) ? arena.in_place(main) : arena.output(any_float(choices), values);
  choices.resize(options);
  // Last, since its arrays must stay as they are from here on.
  if (choices.one_in(3)) group(choices, arena, pattern, dim, context);

  const sl_operation given = choices.constant(operation);
  std::size_t size = 0;
  arena.check("sl_sparse_workspace_size", [&] {
    return sl_sparse_workspace_size(given, pattern, &arrays, &options, context, &size);
  });
  arena.check("sl_run_sparse",
              [&] { return sl_run_sparse(given, pattern, &arrays, &options, context); });
}

}  // namespace softlight::fuzz
