#include "sparse/structure.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace softlight::test {
namespace {

/// Few enough positions of a huge axis to meet again, spread over all of it.
std::int64_t random_position(Random& random, std::int64_t size) {
  constexpr std::int64_t huge = std::int64_t{1} << 30;
  if (size >= huge) return size / 8 * random.between(0, 7) + (size < huge * huge / 256 ? 5 : 0);
  return random.one_in(2) ? random.size_up_to(size) - 1 : random.between(0, size - 1);
}

std::vector<Shape> random_keys(Random& random, const Shape& sizes, std::int64_t count,
                               bool distinct) {
  std::vector<Shape> keys;
  std::set<Shape> seen;
  for (std::int64_t attempt = 0; attempt < count; ++attempt) {
    Shape key;
    for (const std::int64_t size : sizes) key.push_back(random_position(random, size));
    if (!distinct || seen.insert(key).second) keys.push_back(key);
  }
  return keys;
}

/// Every batch has as many entries as the one with the fewest.
std::vector<Shape> compressed_keys(Random& random, Storage storage, const Shape& sizes,
                                   std::int64_t entries, bool distinct) {
  const Shape batch_shape(sizes.begin(), sizes.end() - 2);
  std::vector<std::vector<Shape>> batches(count_of(batch_shape));
  for (auto& batch : batches) {
    batch = random_keys(random, {sizes.end() - 2, sizes.end()}, entries, distinct);
    entries = std::ssize(batch);
  }
  std::vector<Shape> keys;
  for (std::int64_t number = 0; number < std::ssize(batches); ++number) {
    batches[number].resize(entries);
    std::ranges::sort(batches[number], {},
                      [&](const Shape& key) { return key[storage == Storage::csr ? 0 : 1]; });
    for (Shape key : batches[number]) {
      for (std::int64_t axis = std::ssize(batch_shape), rest = number; axis-- > 0;
           rest /= sizes[axis]) {
        key.insert(key.begin(), rest % sizes[axis]);
      }
      keys.push_back(key);
    }
  }
  return keys;
}

}  // namespace

Shape Structure::entry_shape() const {
  Shape shape = is_compressed() ? Shape(sizes.begin(), sizes.end() - 2) : Shape{};
  shape.push_back(entries / std::max<std::int64_t>(count_of(shape), 1));
  return shape;
}

Shape Structure::key(std::int64_t entry) const {
  Shape key;
  for (const Shape& axis : positions) key.push_back(axis[entry]);
  return key;
}

Values Structure::true_offsets() const {
  const std::size_t axis = sizes.size() - (storage == Storage::csr ? 2 : 1);
  Shape shape = entry_shape();
  const std::int64_t per_batch = std::exchange(shape.back(), sizes[axis] + 1);
  Values counts(count_of(shape));
  for (std::int64_t entry = 0; entry < entries; ++entry) {
    ++counts[entry / per_batch * shape.back() + positions[axis][entry] + 1];
  }
  for (auto batch = counts.begin(); batch != counts.end(); batch += shape.back()) {
    std::partial_sum(batch, batch + shape.back(), batch);
  }
  return counts;
}

std::string Structure::text() const {
  return std::array{"coo ", "csr ", "csc ", "offsets ", "ids "}.at(static_cast<int>(storage)) +
         text_of(sizes) + " of " + std::to_string(entries) + " " + format_of(index_type).name +
         " entries, step " + std::to_string(step) + (coalesced ? "" : ", not coalesced") +
         (says_segments ? "" : ", no count");
}

Structure coo_of(const Shape& sizes, const std::vector<Shape>& keys, bool coalesced) {
  Structure structure{.sizes = sizes,
                      .positions = std::vector<Shape>(sizes.size()),
                      .entries = std::ssize(keys),
                      .coalesced = coalesced};
  for (const Shape& key : keys) {
    for (std::size_t axis = 0; axis < key.size(); ++axis) {
      structure.positions[axis].push_back(key[axis]);
    }
  }
  return structure;
}

Structure segments_of(Storage storage, const Shape& lengths) {
  Shape ids;
  for (std::int64_t id = 0; id < std::ssize(lengths); ++id) ids.insert(ids.end(), lengths[id], id);
  if (storage == Storage::segment_ids) {
    for (std::int64_t& id : ids) id = std::ssize(lengths) - 1 - id;
  }
  const std::int64_t entries = std::ssize(ids);
  return {storage, {std::ssize(lengths)}, {std::move(ids)}, entries};
}

Structure random_structure(Random& random, Storage storage, const Shape& sizes,
                           std::int64_t entries, bool coalesced) {
  const bool distinct = coalesced && storage <= Storage::csc;
  std::vector<Shape> keys = storage == Storage::csr || storage == Storage::csc
                                ? compressed_keys(random, storage, sizes, entries, distinct)
                                : random_keys(random, sizes, entries, distinct);
  if (storage == Storage::segment_offsets || (storage == Storage::coo && coalesced)) {
    std::ranges::sort(keys);
  }
  Structure structure = coo_of(sizes, keys, coalesced);
  structure.storage = storage;
  return structure;
}

}  // namespace softlight::test
