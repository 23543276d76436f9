// Values for the entries of one pattern, from another pattern or from a dense array.
#pragma once

#include "families/sparse/device/groups.cuh"
#include "families/sparse/device/values.cuh"

namespace softlight::cuda::segmented {

template <Plan plan>
SOFTLIGHT_INLINE double source_at(const char* address) {
  constexpr Type type = plan.type[ops::source];
  return widened<type, double>(ptx::load<size_of(type)>(address));
}

/// Where `from` has an order, each of its entries already holds the sum over its key. Where it has
/// none, a key may come only once.
template <Plan plan>
SOFTLIGHT_INLINE double matching_value(const MatchArguments& arguments, const Lane<plan>& lane,
                                       Index entry) {
  const KeyWords& to = arguments.to;
  const KeyWords& from = arguments.from;
  const Index entries = from.keys.entries;
  SOFTLIGHT_UNROLL_BY(1)
  for (int word = 0; word < to.count; ++word) {
    if (word_of(to, word, entry) == to.limit[word]) return Math<double>::nan();
  }
  const Index leading = word_of(to, 0, entry);
  const auto entry_of = [&](Index position) SOFTLIGHT_LAMBDA {
    return clamp<Index>(entry_at<plan.order>(arguments.order, position), 0, entries - 1);
  };
  // Below 0 if the key at that position comes before the entry's.
  const auto compare = [&](Index position) SOFTLIGHT_LAMBDA {
    const Index other = entry_of(position);
    Index difference = 0;
    SOFTLIGHT_UNROLL_BY(1)
    for (int word = 0; word < to.count && difference == 0; ++word) {
      difference = word_of(from, word, other) - (word == 0 ? leading : word_of(to, word, entry));
    }
    return difference;
  };

  // Similar patterns have a key at about the same relative place, so the search starts there. Its
  // steps grow until they overshoot, and then it bisects.
  Index low = 0;
  Index high = entries;
  auto probe = static_cast<Index>(static_cast<double>(entry) * arguments.ratio);
  for (Index step = 1; low < high; step = lesser(step, entries / 4) * 4 + 1) {
    if (probe < low || probe >= high) probe = low + (high - low) / 2;
    const Index difference = compare(probe);
    if (difference == 0) break;
    if (difference < 0) {
      low = probe + 1;
      probe += step;
    } else {
      high = probe;
      probe -= step;
    }
  }
  if (low >= high) return 0;
  if constexpr (plan.order == Type::absent) {
    const bool in_order =
        (probe == 0 || compare(probe - 1) < 0) && (probe + 1 == entries || compare(probe + 1) > 0);
    if (!in_order) return Math<double>::nan();
  }
  return source_at<plan>(lane.at(ops::source, entry_of(probe)));
}

template <Plan plan>
SOFTLIGHT_INLINE double dense_value(const GatherArguments& arguments, const Lane<plan>& lane,
                                    Index entry) {
  const char* address = lane.at(ops::source, 0);
  SOFTLIGHT_UNROLL_BY(1)
  for (int axis = 0; axis < arguments.to.count; ++axis) {
    const Coordinate& coordinate = arguments.to.coordinates[axis];
    const Index position = coordinate.of(entry, arguments.to.per_batch);
    if (!within(position, coordinate.size)) return Math<double>::nan();
    address += position * arguments.strides[axis];
  }
  return source_at<plan>(address);
}

template <Plan plan, auto find, class Arguments>
SOFTLIGHT_INLINE void look_up(const Arguments& arguments) {
  const Lane<plan> lane(block_of(arguments), arguments.values);
  const Index entry = lane.tile * plan.tile() + lane.member;
  if (!lane.live || entry >= arguments.values.entries) return;
  ptx::store(lane.at(ops::out, entry), rounded<plan.type[ops::out]>(find(arguments, lane, entry)));
}

template <Plan plan>
SOFTLIGHT_INLINE void match(const MatchArguments& arguments) {
  look_up<plan, matching_value<plan>>(arguments);
}

template <Plan plan>
SOFTLIGHT_INLINE void gather(const GatherArguments& arguments) {
  look_up<plan, dense_value<plan>>(arguments);
}

}  // namespace softlight::cuda::segmented
