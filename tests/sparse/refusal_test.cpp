// What shapes, types and numbers show to be wrong is refused by name, through the public API.
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <string>

#include "softlight/sparse.hpp"

namespace softlight {
namespace {

/// A valid call on a 2 x 3 matrix, which each case spoils.
struct Arguments {
  std::array<std::int64_t, 8> indices{0, 0, 1, 1, 0, 2, 1, 2};
  std::array<std::int32_t, 3> offsets{0, 2, 4};
  std::array<float, 8> x{};
  std::array<float, 8> grad{};
  std::array<float, 8> out{};
  alignas(16) std::array<std::int64_t, 16> memory{};
  ConstView rows{indices.data(), {4}};
  ConstView lines{offsets.data(), {3}};

  Operation operation = Operation::softmax;
  Pattern pattern = Pattern::coo({indices.data(), {2, 4}}, {2, 3}, true);
  Arrays arrays{.x = ConstView(x.data(), {4}), .out = View(out.data(), {4})};
  SparseOptions options;
  Context context;

  void go_backward() {
    operation = Operation::softmax_backward;
    arrays.grad = ConstView(grad.data(), {4});
  }
  void prepare() {
    pattern = prepare_pattern(pattern, 0, memory.data(), sizeof memory);
    options.dim = 0;
  }
  Coalesced coalesced() {
    return {{memory.data(), {2, 4}}, {out.data(), {4}}, {&memory[8], Dims{}}};
  }
};

/// `spoil` may make a call of its own, which is then the one to be refused.
void expect_refused(const std::string& words, const std::function<void(Arguments&)>& spoil,
                    ErrorKind kind = ErrorKind::value) {
  Arguments a;
  try {
    spoil(a);
    run_sparse(a.operation, a.pattern, a.arrays, a.options, a.context);
    ADD_FAILURE() << "not refused: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
  EXPECT_EQ(a.out, Arguments().out) << words;
}

#define REFUSED(words, ...) expect_refused(words, [](Arguments& a) { __VA_ARGS__; })
#define REFUSED_AS(kind, words, ...) \
  expect_refused(words, [](Arguments& a) { __VA_ARGS__; }, ErrorKind::kind)

TEST(SparseRefusal, OfPatterns) {
  REFUSED("pattern has shape (2, -3)", a.pattern.shape = {2, -3});
  REFUSED("pattern has layout 9", a.pattern.layout = static_cast<Layout>(9));
  REFUSED("coo needs no offsets and 1 array", a.pattern.indices.clear());
  REFUSED("csr needs offsets", a.pattern.layout = Layout::csr);
  REFUSED("indices has 2 sparse axes", a.pattern.shape = {2});
  REFUSED("indices has shape (3,)", a.pattern.indices = {a.rows, a.lines});
  REFUSED("indices has a null pointer", a.pattern.indices[0].data = nullptr);
  REFUSED_AS(type, "indices has dtype f32", a.pattern.indices[0].dtype = DType::f32);
  REFUSED("pattern is not coalesced", a.pattern.coalesced = false);
  REFUSED("(0, 0) after (0, 0) at entry 1", a.indices[5] = 0);
  REFUSED("index 3 for entry 3 on axis 1", a.indices[7] = 3);
  REFUSED("one more than the 3 columns", a.pattern = Pattern::csc(a.lines, a.rows, {2, 3}));
  REFUSED("leaves two sparse axes", a.pattern = Pattern::csr(a.lines, a.rows, {2}));
  REFUSED("indices has shape (2, 4)",
          a.pattern = Pattern::csr(a.lines, a.pattern.indices[0], {2, 3}));
  REFUSED("must be evenly strided",
          a.pattern = Pattern::csr({a.offsets.data(), {2, 2}, {0, 1}},
                                   {a.indices.data(), {2, 2}, {3, 1}}, {2, 1, 3}));
  REFUSED("offsets has shape (0,)", a.pattern = Pattern::segment_offsets({a.offsets.data(), {0}}));
  REFUSED("from 0 to 0", a.pattern = Pattern::segment_offsets({a.offsets.data(), {1}}));
  REFUSED("each of the 4 entries", a.pattern = Pattern::segment_ids(a.lines));
  REFUSED("index has shape (2, 4)", a.pattern = Pattern::segment_ids(a.pattern.indices[0]));
  REFUSED("num_segments is -1", a.pattern = Pattern::segment_ids(a.rows, -1));
  REFUSED("under 0", a.pattern = Pattern::segment_ids(a.rows, 0));
}

TEST(SparseRefusal, OfValuesAndOptions) {
  REFUSED("operation is a logsumexp", a.operation = Operation::logsumexp);
  REFUSED("needs out", a.arrays.out.reset());
  REFUSED("x has shape (4,); the entries and dense axes of pattern need (4, 2)",
          a.pattern.shape = {2, 3, 2});
  REFUSED("out has shape (3,)", a.arrays.out->shape = {3});
  REFUSED("out overlaps x", a.arrays.out->data = a.x.data() + 1);
  REFUSED("out overlaps indices", a.arrays.out->data = a.indices.data());
  REFUSED("x is 0-d", a.pattern = Pattern::segment_ids(a.rows), a.arrays.x->shape = {},
          a.arrays.out->shape = {});
  REFUSED_AS(index, "dim -3 is out of range", a.options.dim = -3);
  REFUSED_AS(index, "dim 1 is", a.pattern = Pattern::segment_ids(a.rows), a.options.dim = 1);
  REFUSED("temperature is -1", a.options.temperature = -1);
  REFUSED("threads is -1", a.context.threads = -1);

  REFUSED("only a backward call", a.options.dense_grad = true);
  REFUSED("with dense_grad it must be (2, 3)", a.go_backward(), a.options.dense_grad = true);
  REFUSED("give one of them", a.go_backward(), a.options.dense_grad = true,
          a.options.grad_pattern = a.pattern);
  REFUSED("grad_pattern has shape (2, 4)", a.go_backward(), a.options.grad_pattern = a.pattern,
          a.options.grad_pattern->shape = {2, 4});
  REFUSED("grad_pattern has offsets that fall", a.go_backward(), a.offsets[1] = 5,
          a.options.grad_pattern = Pattern::csr(a.lines, a.rows, {2, 3}));
  REFUSED("grad_pattern holds segments", a.go_backward(),
          a.options.grad_pattern = Pattern::segment_ids(a.rows));
  REFUSED("the gradient of segments", a.go_backward(), a.options.dense_grad = true,
          a.pattern = Pattern::segment_ids(a.rows));
}

TEST(SparseRefusal, OfPreparedAndCoalescedPatterns) {
  REFUSED("memory has 8 bytes", prepare_pattern(a.pattern, 0, a.memory.data(), 8));
  REFUSED("memory is misaligned", prepare_pattern(a.pattern, 0, &a.memory[1], 100));
  REFUSED("was prepared for dim 0", a.prepare(), a.options.dim = 1);
  REFUSED("groups has 8 bytes", a.prepare(), a.pattern.groups->size = 8);
  REFUSED("groups holds other bytes", a.prepare(), a.memory.fill(4));
  REFUSED("out overlaps groups", a.prepare(), a.arrays.out->data = a.memory.data());

  REFUSED("coalesce takes a tensor",
          coalesce(Pattern::segment_ids(a.rows), *a.arrays.x, a.coalesced()));
  REFUSED("it must be (2, 4)", Coalesced to = a.coalesced(); to.indices.shape = {2, 3};
          coalesce(a.pattern, *a.arrays.x, to));
  REFUSED("it must be the 4 entries", Coalesced to = a.coalesced(); to.values.shape = {3};
          coalesce(a.pattern, *a.arrays.x, to));
  REFUSED("overlaps count", Coalesced to = a.coalesced(); to.count.data = a.memory.data();
          coalesce(a.pattern, *a.arrays.x, to));
  REFUSED_AS(type, "needs i64", Coalesced to = a.coalesced(); to.indices.dtype = DType::i32;
             a.pattern.shape = {2, std::int64_t{1} << 32}; coalesce(a.pattern, *a.arrays.x, to));
}

}  // namespace
}  // namespace softlight
