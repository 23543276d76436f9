#include "families/sparse/cpu/positions.hpp"

#include <atomic>
#include <bit>
#include <string>

#include "core/checks.hpp"

namespace softlight::sparse {
namespace {

using Kind = Coordinate::Kind;

void expand_offsets(const Coordinate& offsets, std::int64_t per_batch, Span span,
                    std::int64_t* to) {
  constexpr int burst = 4;  // Short runs take one round, and so no branch that is hard to guess.
  for (std::int64_t done = 0; done < span.count;) {
    const std::int64_t entry = span.begin + done;
    const std::int64_t first = entry / per_batch * offsets.batch_stride;
    const std::int64_t shift = done - entry % per_batch;  // from the batch's numbers to ours
    const std::int64_t end = std::min<std::int64_t>(span.count, per_batch + shift);
    for (std::int64_t line = offsets.of(entry, per_batch); done < end; ++line) {
      const std::int64_t next =
          std::min<std::int64_t>(end, offsets.read(first + (line + 1) * offsets.stride) + shift);
      if (next + burst > span.count) {
        std::fill(to + done, to + next, line);
      } else {
        do {
          std::fill_n(to + done, burst, line);
        } while ((done += burst) < next);
      }
      done = next;
    }
  }
}

/// Marks the entries of `span` at which a line starts.
KeySteps mark_offsets(const Coordinate& offsets, std::int64_t per_batch, Span span) {
  KeySteps steps{};
  for (std::int64_t done = 0; done < span.count;) {
    const std::int64_t entry = span.begin + done;
    const std::int64_t first = entry / per_batch * offsets.batch_stride;
    const std::int64_t shift = done - entry % per_batch;
    const std::int64_t end = std::min<std::int64_t>(span.count, per_batch + shift);
    for (std::int64_t line = offsets.of(entry, per_batch);; ++line) {
      const std::int64_t start = offsets.read(first + line * offsets.stride) + shift;
      if (start >= end) break;
      if (start < 0) continue;
      steps.differs[start / KeySteps::word] |= std::uint64_t{1} << start % KeySteps::word;
    }
    done = end;
  }
  return steps;
}

/// Compares keys by the coordinates [first, end) alone.
KeySteps compare_axes(const Executor& executor, const Keys& keys, int first, int end, Span span) {
  KeySteps steps{};
  Positions buffer;
  for (int axis = end - 1; axis >= first; --axis) {
    const std::int64_t* positions = buffer.data();
    if (span.begin > 0) {
      positions = read_positions(executor, keys, axis, {span.begin - 1, span.count + 1}, buffer);
    } else {
      const std::int64_t* own = read_positions(executor, keys, axis, span, buffer);
      std::copy_backward(own, own + span.count, buffer.data() + span.count + 1);
      buffer[0] = buffer[1];
    }
    executor.kernels.compare(positions, span.count, steps);
  }
  if (span.begin == 0) steps.differs[0] |= 1;
  return steps;
}

/// The least of the numbers that threads report, so that a message is the same on every run.
class AtomicMinimum {
 public:
  void report(std::int64_t at) {
    for (std::int64_t seen = at_; at < seen && !at_.compare_exchange_weak(seen, at);) {
    }
  }
  [[nodiscard]] bool any() const { return at_ != INT64_MAX; }
  [[nodiscard]] std::int64_t at() const { return at_; }

 private:
  std::atomic<std::int64_t> at_ = INT64_MAX;
};

void check_offsets(const Executor& executor, const Keys& keys, const Coordinate& offsets,
                   const char* name) {
  std::int64_t batches = 1;
  for (int axis = 0; keys.coordinates[axis].kind == Kind::counted; ++axis) {
    batches *= keys.coordinates[axis].size;
  }
  const auto offset = [&](std::int64_t batch, std::int64_t line) {
    return offsets.read(batch * offsets.batch_stride + line * offsets.stride);
  };
  const auto within = [&](std::int64_t batch) {
    return batches > 1 ? " in batch " + std::to_string(batch) : std::string();
  };
  const std::string has = keys.count > 1 ? "has offsets" : "has values";

  AtomicMinimum fall;
  executor.for_tiles(batches * offsets.size, [&](Span span) {
    std::int64_t batch = span.begin / offsets.size;
    std::int64_t line = span.begin % offsets.size;
    for (int at = 0; at < span.count; ++at) {
      if (offset(batch, line + 1) < offset(batch, line)) return fall.report(span.begin + at);
      if (++line == offsets.size) line = 0, ++batch;
    }
  });
  if (fall.any()) {
    const std::int64_t batch = fall.at() / offsets.size;
    const std::int64_t line = fall.at() % offsets.size;
    refuse(name, has + " that fall from " + std::to_string(offset(batch, line)) + " to " +
                     std::to_string(offset(batch, line + 1)) + " at position " +
                     std::to_string(line + 1) + within(batch) + "; they must never fall");
  }
  for (std::int64_t batch = 0; batch < batches; ++batch) {
    if (offset(batch, 0) == 0 && offset(batch, offsets.size) == keys.per_batch) continue;
    refuse(name, has + " from " + std::to_string(offset(batch, 0)) + " to " +
                     std::to_string(offset(batch, offsets.size)) + within(batch) +
                     "; they must run from 0 to the number of entries, " +
                     std::to_string(keys.per_batch));
  }
}

[[noreturn]] void refuse_entry(const Keys& keys, std::int64_t entry, const char* name) {
  Dims before;
  Dims key;
  for (int axis = 0; axis < keys.count; ++axis) {
    const Coordinate& coordinate = keys.coordinates[axis];
    const std::int64_t position = coordinate.of(entry, keys.per_batch);
    if (position < 0 || position >= coordinate.size) {
      refuse(name, (keys.count > 1 ? "has index " : "has ") + std::to_string(position) +
                       " for entry " + std::to_string(entry) +
                       (keys.count > 1 ? " on axis " + std::to_string(axis) : "") +
                       "; it must be 0 or more, and under " + std::to_string(coordinate.size));
    }
    key.push_back(position);
    before.push_back(coordinate.of(std::max<std::int64_t>(entry - 1, 0), keys.per_batch));
  }
  refuse(name, "is marked as coalesced, but has " + to_string(key) + " after " + to_string(before) +
                   " at entry " + std::to_string(entry) + "; each must be above the one before");
}

/// The first entry of `span` that is out of range or does not rise, or else its count.
int first_bad(const Executor& executor, const Keys& keys, bool rising, Span span,
              std::uint64_t* heads) {
  int bad = span.count;
  if (rising) {
    const KeySteps rows = compare_axes(executor, keys, 0, keys.count - 1, span);
    const KeySteps last = compare_axes(executor, keys, keys.count - 1, keys.count, span);
    for (int word = 0; word * KeySteps::word < span.count; ++word) {
      heads[span.begin / KeySteps::word + word] = rows.differs[word];
      const std::uint64_t wrong =
          rows.falls[word] | (~rows.differs[word] & (~last.differs[word] | last.falls[word]));
      if (wrong != 0) bad = std::min(bad, word * KeySteps::word + std::countr_zero(wrong));
    }
  }
  Positions buffer;
  for (int axis = 0; axis < keys.count; ++axis) {
    if (keys.coordinates[axis].kind != Kind::stored) continue;
    const auto size = static_cast<std::uint64_t>(keys.coordinates[axis].size);
    const std::int64_t* positions = read_positions(executor, keys, axis, span, buffer);
    if (executor.kernels.largest(positions, span.count) < size) continue;
    const auto is_outside = [&](std::uint64_t position) { return position >= size; };
    bad = std::find_if(positions, positions + bad, is_outside) - positions;
  }
  return bad;
}

}  // namespace

const std::int64_t* read_positions(const Executor& executor, const Keys& keys, int axis, Span span,
                                   Positions& buffer) {
  const Coordinate coordinate = keys.coordinates[axis];
  if (coordinate.kind == Kind::compressed) {
    expand_offsets(coordinate, keys.per_batch, span, buffer.data());
  } else if (coordinate.kind == Kind::counted) {
    for (std::int64_t done = 0; done < span.count;) {
      const std::int64_t entry = span.begin + done;
      const auto run =
          std::min<std::int64_t>(span.count - done, coordinate.stride - entry % coordinate.stride);
      std::fill_n(buffer.data() + done, run, coordinate.of(entry, keys.per_batch));
      done += run;
    }
  } else if (coordinate.stride != 1) {
    for (int at = 0; at < span.count; ++at) {
      buffer[at] = coordinate.read((span.begin + at) * coordinate.stride);
    }
  } else if (coordinate.wide) {
    return static_cast<const std::int64_t*>(coordinate.data) + span.begin;
  } else {
    executor.kernels.widen(static_cast<const std::int32_t*>(coordinate.data) + span.begin,
                           span.count, buffer.data());
  }
  return buffer.data();
}

KeySteps compare_keys(const Executor& executor, const Keys& keys, Span span) {
  const Coordinate& last = keys.coordinates[keys.count - 1];
  if (keys.sorted && last.kind == Kind::compressed) return mark_offsets(last, keys.per_batch, span);
  return compare_axes(executor, keys, 0, keys.count, span);
}

bool never_fall(const Executor& executor, const Keys& keys) {
  std::atomic<bool> falls = false;
  executor.for_tiles(keys.entries, [&](Span span) {
    if (falls.load(std::memory_order_relaxed)) return;
    if (std::ranges::max(compare_keys(executor, keys, span).falls) != 0) falls = true;
  });
  return !falls;
}

Heads check_contents(const Executor& executor, const Keys& keys, bool rising, const char* name) {
  for (const Coordinate& coordinate : std::span(keys.coordinates, keys.count)) {
    if (coordinate.kind == Kind::compressed) check_offsets(executor, keys, coordinate, name);
  }
  Heads heads(rising ? count_tiles(keys.entries) * KeySteps::words : 0);
  AtomicMinimum bad;
  executor.for_tiles(keys.entries, [&](Span span) {
    const int at = first_bad(executor, keys, rising, span, heads.data());
    if (at < span.count) bad.report(span.begin + at);
  });
  if (bad.any()) refuse_entry(keys, bad.at(), name);
  return heads;
}

}  // namespace softlight::sparse
