// Raw bytes as they sit in registers.
#pragma once

namespace softlight::cuda {

/// `bytes` is a power of two. Fewer than four take the low end of a word.
template <int bytes>
struct Words {
  unsigned word[(bytes + 3) / 4];
};

/// An offset into the block's shared memory window.
using SharedAddress = unsigned;

}  // namespace softlight::cuda
