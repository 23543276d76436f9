// One sparse call, and what the dense reference allows for each of its rows.
#pragma once

#include <string>

#include "sparse/site.hpp"
#include "support/reference.hpp"

namespace softlight::test {

struct SparseCase {
  Structure structure;
  Form form = forms::softmax;
  /// For segments, it must name the axis of the entries among `outer` and `inner`.
  std::optional<std::int64_t> dim = std::nullopt;
  /// The axes of the values before (segments only) and after the entries.
  Shape outer = {};
  Shape inner = {};
  DType source_type = DType::f32;
  DType grad_type = DType::f32;
  DType out_type = DType::f32;
  double scale = 1;
  double temperature = 1;
  Empty empty = Empty::zero;
  /// Random if there are none.
  Values x = {};

  bool prepared = false;
  bool in_place = false;
  bool strided = false;
  std::optional<Structure> grad_structure = std::nullopt;
  bool dense_grad = false;
  std::uint64_t seed = 1;

  [[nodiscard]] Shape shape() const;
  [[nodiscard]] std::string text() const;
};

class SparseTrial {
 public:
  explicit SparseTrial(SparseCase call);

  /// The result, with no verdict. The structure may be a spoiled copy of the case's own.
  Values run(Site& site, const Structure& structure) const;
  Values run(Site& site) const { return run(site, case_.structure); }

  /// Empty if every value is within its bound.
  [[nodiscard]] std::string judge(const Values& result) const;

 private:
  /// The places in the values of each row's elements.
  [[nodiscard]] std::vector<Shape> rows() const;
  /// Makes the gradient, and gives what it holds for each value.
  Values make_grad(Random& random);
  [[nodiscard]] Layout layout_of(Random& random, const Shape& shape, std::size_t even_axes) const;

  SparseCase case_;
  std::optional<HostArray> source_;
  std::optional<HostArray> grad_;
  std::optional<HostArray> out_;
  std::vector<Allowed> allowed_;
};

}  // namespace softlight::test
