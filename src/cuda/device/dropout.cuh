// Which elements dropout keeps, inside a kernel and as a kernel of its own.
#pragma once

#include "core/maths/philox.hpp"
#include "cuda/device/access.cuh"

namespace softlight::cuda {

class Generator {
 public:
  SOFTLIGHT_INLINE Generator(const DropoutArguments& dropout, bool seed_on_device)
      : offset_(dropout.offset) {
    unsigned long long seed = dropout.seed;
    if (seed_on_device) {
      seed = Pack<Type::i64, 1>{ptx::load<8>(dropout.data)}.get(0);
      offset_ = Pack<Type::i64, 1>{ptx::load<8>(dropout.data + dropout.stride * 8)}.get(0);
    }
    keys_ = ops::philox_keys(seed);
  }

  /// Keeps the round keys in registers, for a thread that draws several blocks.
  SOFTLIGHT_INLINE void pin_keys() {
    SOFTLIGHT_UNROLL
    for (auto& key : keys_.word) {
      key[0] = ptx::pin(key[0]);
      key[1] = ptx::pin(key[1]);
    }
  }

  [[nodiscard]] SOFTLIGHT_INLINE ops::PhiloxBlock block(unsigned long long number) const {
    return ops::philox(number, offset_, keys_,
                       [](unsigned a, unsigned b) { return ptx::multiply_wide(a, b); });
  }

 private:
  unsigned long long offset_ = 0;
  ops::PhiloxKeys keys_{};
};

/// Reads a draw from a cursor of staged draws. Past the end of a row the result is arbitrary.
template <class Cursor>
SOFTLIGHT_INLINE unsigned draw_at(const Cursor& keep, int offset) {
  return keep.peek(offset).words.word[0];
}

/// Whether each element of a pack is kept. `keep` is a cursor of that operand.
template <Plan plan, int count, class Cursor>
SOFTLIGHT_INLINE PerLane<bool, count> kept_elements(const Cursor& keep, int offset, bool exists,
                                                    const Generator& generator,
                                                    const DropoutArguments& dropout) {
  PerLane<bool, count> kept;
  if constexpr (plan.dropout == ops::Dropout::byte_mask) {
    const auto bytes = keep.template load<count>(offset, exists);
    SOFTLIGHT_UNROLL
    for (int index = 0; index < count; ++index) kept.lane[index] = bytes.get(index) != 0;
  } else {
    // A packed run of numbers lies within one block of draws, and one byte of a bit mask.
    constexpr int run = plan.packed[ops::keep] ? count : 1;
    SOFTLIGHT_UNROLL
    for (int first = 0; first < count; first += run) {
      const auto number = reinterpret_cast<unsigned long long>(keep.address(offset, first));
      const unsigned lane = number & (ops::draws_in_a_block - run);
      if constexpr (plan.dropout == ops::Dropout::bit_mask) {
        const char* byte = dropout.data + static_cast<Index>(number / 8) * dropout.stride;
        const unsigned bits = ptx::load<1>(byte, exists).word[0] >> lane;
        SOFTLIGHT_UNROLL
        for (int index = 0; index < run; ++index)
          kept.lane[first + index] = (bits >> index & 1U) != 0;
      } else {
        ops::PhiloxBlock block = generator.block(number / ops::draws_in_a_block);
        unsigned* word = block.word;
        // Brings the run to the front by selects, since registers cannot be indexed.
        if (run <= 4 && (lane & 4U) != 0) block = {{word[2], word[3]}};
        if (run <= 2 && (lane & 2U) != 0) word[0] = word[1];
        if (run <= 1 && (lane & 1U) != 0) word[0] >>= 16;
        SOFTLIGHT_UNROLL
        for (int index = 0; index < run; ++index) {
          kept.lane[first + index] = ops::draw(block, index) >= dropout.threshold;
        }
      }
    }
  }
  return kept;
}

/// `dropout_mask`: each thread takes one block of draws at a time.
SOFTLIGHT_INLINE void draw_mask(const MaskArguments& arguments) {
  constexpr int draws = ops::draws_in_a_block;
  Generator generator(arguments.dropout, arguments.seed_on_device);
  generator.pin_keys();
  const bool aligned = reinterpret_cast<unsigned long long>(arguments.out) % draws == 0;
  const Index first =
      Index{ptx::block_index()} * mask_block_threads + ptx::thread_index<mask_block_threads>();
  for (Index block = first; block * draws < arguments.elements; block += arguments.threads) {
    const auto count = static_cast<int>(lesser<Index>(draws, arguments.elements - block * draws));
    const unsigned bits =
        ops::kept_bits(generator.block(block), arguments.dropout.threshold) & ((1U << count) - 1);
    if (arguments.packed) {
      ptx::store<1>(arguments.out + block, {{bits}});
    } else if (aligned && count == draws) {
      // The product puts bit i of four at bit 8 i.
      const auto spread = [](unsigned four) { return (four * 0x204081U) & 0x01010101U; };
      ptx::store<draws>(arguments.out + block * draws, {{spread(bits & 15U), spread(bits >> 4)}});
    } else {
      for (int index = 0; index < count; ++index) {
        ptx::store<1>(arguments.out + block * draws + index, {{bits >> index & 1U}});
      }
    }
  }
}

}  // namespace softlight::cuda
