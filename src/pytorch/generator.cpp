#include "pytorch/generator.hpp"

#include <pthread.h>

#include <mutex>

#include "core/maths/philox.hpp"
#include "cuda/jit/driver.hpp"
#include "pytorch/stable_abi.hpp"

namespace softlight::torch {
namespace {

/// The start of a `c10::GeneratorImpl`.
struct Generator {
  void lock() { pthread_mutex_lock(&mutex); }
  void unlock() { pthread_mutex_unlock(&mutex); }

  void* virtual_table;
  std::uint64_t references;
  pthread_mutex_t mutex;
};

struct Position {
  std::uint64_t key;
  std::uint64_t words;
};

constexpr std::uint64_t words_in_a_block = 4;

bool is_captured(void* stream) {
  if (stream == nullptr) return false;  // the legacy stream cannot be
  int status = 0;
  return cuda::jit::driver().cuStreamIsCapturing(stream, &status) != cuda::jit::success ||
         status != cuda::jit::capture_status_none;
}

/// ATen's kernel gives each element a thread, and each thread its own sequence of blocks.
std::uint64_t element(Position position, int thread) {
  const ops::PhiloxBlock block =
      ops::philox(position.words / words_in_a_block, thread, position.key);
  return (std::uint64_t{block.word[0]} << 32 | block.word[1]) % INT64_MAX;
}

}  // namespace

std::optional<Philox> draw_seed(int gpu) {
  static const auto default_generator = reinterpret_cast<Generator* const& (*)(std::int8_t)>(
      find_symbol("_ZN2at4cuda6detail23getDefaultCUDAGeneratorEa"));
  static const auto advance = reinterpret_cast<Position (*)(Generator*, std::uint64_t)>(
      find_symbol("_ZN2at17CUDAGeneratorImpl20philox_engine_inputsEm"));
  if (default_generator == nullptr || advance == nullptr) return std::nullopt;
  try {
    if (is_captured(StableAbi::current_stream(gpu))) return std::nullopt;
    Generator& generator = *default_generator(static_cast<std::int8_t>(gpu));
    const std::scoped_lock lock(generator);
    const Position position = advance(&generator, words_in_a_block);
    return Philox{element(position, 0), element(position, 1)};
  } catch (const std::exception&) {
    return std::nullopt;  // as when another stream is captured; PyTorch's own call has the word
  }
}

}  // namespace softlight::torch
