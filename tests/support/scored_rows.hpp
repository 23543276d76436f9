// Rows of one axis with the score options that every family takes, and their exact scores.
#pragma once

#include <cmath>
#include <optional>

#include "support/host_array.hpp"
#include "support/random.hpp"

namespace softlight::test {

/// An array of shape (outer, width, inner) has outer x inner rows, in that order.
struct ScoredRows {
  Shape shape;
  double temperature = 1;
  std::optional<HostArray> bias = {};  // the next two broadcast along their axes of size 1
  std::optional<HostArray> mask = {};
  std::optional<HostArray> temperatures = {};  // (outer, inner), as the next is
  std::optional<HostArray> lengths = {};

  [[nodiscard]] std::int64_t width() const { return shape[1]; }
  [[nodiscard]] std::int64_t rows() const { return shape[0] * shape[2]; }
  [[nodiscard]] Shape row_shape() const { return {shape[0], shape[2]}; }

  /// In a row-major array of shape `of`, which broadcasts to `shape`.
  [[nodiscard]] std::int64_t index(const Shape& of, std::int64_t row, std::int64_t position) const {
    return (row / shape[2] % of[0] * of[1] + position % of[1]) * of[2] + row % shape[2] % of[2];
  }

  static HostArray filled(DType dtype, const Shape& shape, const Values& values,
                          const Layout& layout = {}) {
    HostArray array(dtype, shape, layout);
    array.assign(values);
    return array;
  }

  /// Turns each option on with a chance of one in `odds`.
  void draw_options(Random& random, int odds) {
    const auto some_axes = [&] {
      return Shape{random.one_in(2) ? 1 : shape[0], shape[1], random.one_in(2) ? 1 : shape[2]};
    };
    const auto each = [](const Shape& own, const auto& draw) {
      Values values(count_of(own));
      for (double& value : values) value = static_cast<double>(draw());
      return values;
    };
    if (random.one_in(odds)) {
      const Shape own = some_axes();
      bias = filled(random.pick({DType::bf16, DType::f32}), own, random.normal(count_of(own)));
    }
    if (random.one_in(odds)) {
      const Shape own = some_axes();
      mask = filled(DType::boolean, own, each(own, [&] { return !random.one_in(4); }));
    }
    if (random.one_in(odds)) {
      lengths = filled(DType::i32, row_shape(),
                       each(row_shape(), [&] { return random.between(-1, width() + 1); }));
    }
    if (random.one_in(odds)) {
      temperatures = filled(DType::f32, row_shape(),
                            each(row_shape(), [&] { return random.pick({0.3, 1.0, 2.5}); }));
    } else if (random.one_in(odds)) {
      temperature = random.pick({0.7, 3.0});
    }
  }

  /// `place(array)` gives a view of it.
  template <class Place>
  Options options(double scale, std::optional<double> softcap, const Place& place) {
    const auto view = [&](std::optional<HostArray>& array) -> std::optional<ConstView> {
      return array ? std::optional(place(*array)) : std::nullopt;
    };
    return {.dim = 1,
            .scale = scale,
            .temperature = temperature,
            .softcap = softcap,
            .bias = {view(bias)},
            .row_temperature = view(temperatures),
            .mask = view(mask),
            .lengths = view(lengths)};
  }

  struct Element {
    bool included;
    Exact score;  // before the temperature
    Exact slope;  // of that by x
    Exact noise;  // its uncertainty, in steps of the arithmetic
  };
  struct Row {
    Exact temperature;
    std::vector<Element> elements;
  };

  [[nodiscard]] std::vector<Row> scores(const HostArray& x, double scale,
                                        std::optional<double> softcap) const {
    const auto values_of = [](const std::optional<HostArray>& array) {
      return array ? array->values() : Values{};
    };
    const Values values = x.values();
    const Values biases = values_of(bias);
    const Values masks = values_of(mask);
    const Values ends = values_of(lengths);
    const Values own = values_of(temperatures);
    std::vector<Row> all;
    for (std::int64_t row = 0; row < rows(); ++row) {
      Row& next = all.emplace_back(Row{temperatures ? own[row] : temperature, {}});
      for (std::int64_t at = 0; at < width(); ++at) {
        Element element{(!mask || masks[index(mask->shape(), row, at)] != 0) &&
                            (!lengths || static_cast<double>(at) < ends[row]),
                        Exact{scale} * values[index(shape, row, at)], scale, 0};
        if (softcap) {
          const Exact bent = std::tanh(element.score / *softcap);
          element = {element.included, bent * *softcap, (1 - bent * bent) * scale, 4 * *softcap};
        }
        if (bias) {
          const Exact added = biases[index(bias->shape(), row, at)];
          element.noise += 4 * ((softcap ? 0 : std::abs(element.score)) + std::abs(added));
          element.score += added;
        }
        if (!element.included) element.score = -inf;
        if (!std::isfinite(element.score)) element.noise = 0;
        next.elements.push_back(element);
      }
    }
    return all;
  }
};

}  // namespace softlight::test
