#include "cpu/draws.hpp"

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "core/diagnostics.hpp"
#include "core/integers.hpp"
#include "cpu/parallel_for.hpp"

namespace softlight::cpu {
namespace {

static_assert(std::endian::native == std::endian::little, "a block's bytes are read as one word");

constexpr std::int64_t block_size = ops::draws_in_a_block;

DropoutKey dropout_key_of(const DropoutRule& rule) {
  if (rule.kind != ops::Dropout::drawn_from_array) {
    return {rule.philox.seed, rule.philox.offset, rule.threshold};
  }
  const auto* words = static_cast<const std::uint64_t*>(rule.data);
  return {words[0], words[rule.stride], rule.threshold};
}

/// Byte i is 0 unless bit i is set.
void spread_bits(std::uint64_t bits, std::uint8_t* bytes) {
  const std::uint64_t word = bits * 0x0101010101010101U & 0x8040201008040201U;
  std::memcpy(bytes, &word, sizeof word);
}

/// Bit i is byte i, which is 0 or 1.
std::uint8_t gather_bits(const std::uint8_t* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word * 0x0102040810204080U >> 56;
}

}  // namespace

Draws::Draws(const DropoutRule& rule, const Kernels& kernels)
    : rule_(rule), kernels_(kernels), dropout_key_(dropout_key_of(rule)) {}

std::int64_t Draws::buffer_bytes(std::int64_t rows, std::int64_t width) {
  return rows * width + std::max(rows, width) * (spill_before + spill_after);
}

unsigned Draws::kept_bits(std::int64_t block) const {
  if (rule_.kind == ops::Dropout::bit_mask) {
    return static_cast<const std::uint8_t*>(rule_.data)[block * rule_.stride];
  }
  return ops::kept_bits(ops::philox(block, dropout_key_.offset, dropout_key_.seed),
                        dropout_key_.threshold);
}

void Draws::decide_run(std::int64_t first, std::int64_t count, std::uint8_t* kept) const {
  const std::int64_t first_block = first / block_size;
  const std::int64_t blocks = ceil_divide(first % block_size + count, block_size);
  kept -= first % block_size;
  if (rule_.kind != ops::Dropout::bit_mask)
    return kernels_.draw(dropout_key_, first_block, blocks, kept);
  for (std::int64_t block = 0; block < blocks; ++block) {
    spread_bits(kept_bits(first_block + block), kept + block * block_size);
  }
}

Region Draws::decide(std::int64_t first, Region numbers, std::uint8_t* buffer) const {
  // Draw along the direction in which the element numbers are consecutive, if there is one.
  const bool turned =
      numbers.lines > 1 && (numbers.length == 1 || std::abs(numbers.line_stride) == 1);
  const std::int64_t runs = turned ? numbers.length : numbers.lines;
  const std::int64_t count = turned ? numbers.lines : numbers.length;
  std::int64_t& run_stride = turned ? numbers.stride : numbers.line_stride;
  std::int64_t& stride = turned ? numbers.line_stride : numbers.stride;

  std::uint8_t* kept = buffer + spill_before;
  numbers.data = kept;
  if (stride == 1 && run_stride == count) {
    decide_run(first, runs * count, kept);
    return numbers;
  }
  const std::int64_t pitch = spill_before + count + spill_after;
  const std::int64_t back = stride == -1 ? count - 1 : 0;
  numbers.data = kept + back;
  for (std::int64_t run = 0; run < runs; ++run, kept += pitch) {
    const std::int64_t start = first + run * run_stride;
    if (std::abs(stride) == 1) {
      decide_run(start - back, count, kept);
      continue;
    }
    for (std::int64_t at = 0; at < count; ++at) {
      const std::int64_t number = start + at * stride;
      kept[at] = kept_bits(number / block_size) >> number % block_size & 1U;
    }
  }
  run_stride = pitch;
  if (stride != -1) stride = 1;
  return numbers;
}

void draw_mask(const MaskProblem& problem, const Context& context, const InstructionSet& set) {
  constexpr std::int64_t piece = 4096;
  static_assert(piece % most_drawn_at_once == 0);
  const DropoutKey dropout_key = dropout_key_of(problem.rule);
  auto* out = static_cast<std::uint8_t*>(problem.out);
  const std::int64_t pieces = ceil_divide(problem.elements, piece);
  const int threads = count_threads(context, problem.elements, pieces);
  if (prints_plans()) {
    print_plan("cpu", "dropout_mask, " + std::to_string(problem.elements) + " elements",
               set.name + (" threads=" + std::to_string(threads)));
  }
  parallel_for(context, threads, pieces, [&](std::int64_t begin, std::int64_t end) {
    std::array<std::uint8_t, piece> kept;
    for (std::int64_t first = begin * piece; first < end * piece; first += piece) {
      const std::int64_t count = std::min(piece, problem.elements - first);
      const std::int64_t blocks = ceil_divide(count, block_size);
      set.f32->draw(dropout_key, first / block_size, blocks, kept.data());
      if (!problem.packed) {
        std::memcpy(out + first, kept.data(), count);
        continue;
      }
      std::fill(kept.data() + count, kept.data() + blocks * block_size, 0);
      for (std::int64_t block = 0; block < blocks; ++block) {
        out[first / block_size + block] = gather_bits(kept.data() + block * block_size);
      }
    }
  });
}

void draw_mask(const MaskProblem& problem, const Context& context) {
  draw_mask(problem, context, chosen_instruction_set());
}

}  // namespace softlight::cpu
