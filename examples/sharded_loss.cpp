// A cross-entropy whose five classes are sharded over two ranks. Here one process plays both. With
// MPI or NCCL, each rank runs one iteration of each loop, and an all-gather fills `partials`
// between the loops.
#include <array>
#include <cstdio>
#include <softlight/loss.hpp>
#include <vector>

namespace sl = softlight;

struct Rank {
  std::int64_t start;
  std::int64_t width;
  std::vector<float> logits;
};

int main() try {
  constexpr std::int64_t rows = 2;
  constexpr std::int64_t classes = 5;
  std::array<Rank, 2> ranks = {{{0, 3, {1, 2, 3, 0, 0, 4}}, {3, 2, {0, 1, 2, 2}}}};
  const std::array<std::int64_t, rows> labels = {2, 4};  // counted over all the classes
  const sl::ConstView target = {labels.data(), {rows}};
  const auto logits_of = [](Rank& rank) {
    return sl::View(rank.logits.data(), {rows, rank.width});
  };

  const std::int64_t count = sl::loss_state_size(sl::Loss::cross_entropy,
                                                 {.logits = logits_of(ranks[0]), .target = target});
  std::vector<double> partials(ranks.size() * count);
  float loss = 0;
  const sl::View out = {&loss, {}};
  double* next = partials.data();
  for (Rank& rank : ranks) {
    const sl::Shard shard = {rank.start, classes, sl::View(next, {count})};
    sl::cross_entropy(logits_of(rank), target, out, {}, {.shard = shard});
    next += count;
  }

  const sl::ConstView gathered = {partials.data(), {std::ssize(ranks), count}};
  for (Rank& rank : ranks) {
    std::vector<double> saved(count);
    const sl::View state = {saved.data(), {count}};
    const sl::View logits = logits_of(rank);
    sl::cross_entropy(
        logits, target, out, state,
        {.shard = sl::Shard{.start = rank.start, .total = classes, .partials = gathered}});

    // The backward call needs no exchange. Here the gradient overwrites the logits.
    const float one = 1;
    sl::cross_entropy_backward({&one, {}}, logits, target, state, logits,
                               {.shard = sl::Shard{rank.start, classes}});
    std::printf("loss %.4f, gradient", loss);
    for (const float value : rank.logits) std::printf(" %.4f", value);
    std::printf("\n");
  }
} catch (const sl::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
