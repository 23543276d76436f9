#include "sparse/trial.hpp"

#include <map>
#include <sstream>

#include "support/reference_parts.hpp"

namespace softlight::test {
namespace {

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values picked(const Values& values, const Shape& places) {
  Values row;
  for (const std::int64_t place : places) row.push_back(values[place]);
  return row;
}

}  // namespace

Shape SparseCase::shape() const { return joined(joined(outer, structure.entry_shape()), inner); }

std::string SparseCase::text() const {
  std::ostringstream text;
  text << form.name << " on " << structure.text() << ", values " << text_of(shape()) << " of "
       << format_of(source_type).name << " and " << format_of(grad_type).name << " to "
       << format_of(out_type).name << ", dim " << (dim ? std::to_string(*dim) : "unset")
       << ", scale " << scale << ", temperature " << temperature << (prepared ? ", prepared" : "")
       << (in_place ? ", in place" : "") << (strided ? ", strided" : "")
       << (dense_grad ? ", dense grad" : "")
       << (grad_structure ? ", grad on " + grad_structure->text() : "") << ", seed " << seed;
  return text.str();
}

SparseTrial::SparseTrial(SparseCase call) : case_(std::move(call)) {
  Random random(case_.seed);
  const Shape shape = case_.shape();
  const std::size_t entry_axes = case_.structure.entry_shape().size();
  source_.emplace(case_.source_type, shape, layout_of(random, shape, entry_axes));
  source_->assign(case_.x.empty() ? random.normal(count_of(shape), 3) : case_.x);
  out_.emplace(case_.out_type, shape, layout_of(random, shape, entry_axes));
  const bool backward = case_.form.is_backward();
  const Values grad = backward ? make_grad(random) : Values{};

  const bool is_log = case_.form.forward() == Operation::log_softmax;
  const bool wide = case_.source_type == DType::f64 || case_.out_type == DType::f64 ||
                    (backward && case_.grad_type == DType::f64);
  const Rounding rounding{wide ? DType::f64 : DType::f32, case_.out_type, false};
  const auto reference = [&](const Values& row, RowInputs::Source source) {
    return RowReference(
        {.values = row,
         .source = source,
         .scale = case_.form.forward() == Operation::softmin ? -case_.scale : case_.scale,
         .temperature = case_.temperature,
         .empty = case_.empty},
        rounding.arithmetic);
  };

  Values source = source_->values();
  allowed_.resize(source.size());
  for (const Shape& places : rows()) {
    RowReference exact = reference(picked(source, places), RowInputs::Source::x);
    for (std::size_t index = 0; index < places.size(); ++index) {
      const Bounded y = is_log ? exact.log_softmax(index) : exact.softmax(index);
      allowed_[places[index]] = rounding.allow(y);
      if (case_.form.from_y) source[places[index]] = round_to(case_.source_type, y.value);
    }
    if (!backward) continue;
    const RowReference saved =
        case_.form.from_y ? reference(picked(source, places),
                                      is_log ? RowInputs::Source::log_y : RowInputs::Source::y)
                          : std::move(exact);
    const RowGradients gradients = is_log ? saved.log_softmax_gradients(picked(grad, places), 0)
                                          : saved.softmax_gradients(picked(grad, places), 1, 0);
    for (std::size_t index = 0; index < places.size(); ++index) {
      allowed_[places[index]] = rounding.allow(gradients.x[index]);
    }
  }
  source_->assign(source);
}

Layout SparseTrial::layout_of(Random& random, const Shape& shape, std::size_t even_axes) const {
  if (!case_.strided) return {};
  return even_axes > 1 ? stepped(shape, random.between(1, 3)) : random.layout(shape);
}

std::vector<Shape> SparseTrial::rows() const {
  const Structure& structure = case_.structure;
  const std::int64_t axes = std::ssize(structure.sizes);
  const std::int64_t rank = axes + std::ssize(case_.inner);
  const std::int64_t axis = rank == 0 ? 0 : (case_.dim.value_or(-1) + rank) % rank;
  const std::int64_t lanes = count_of(case_.inner);
  std::vector<Shape> rows;
  if (structure.is_tensor() && axis >= axes && rank > 0) {
    const std::int64_t width = case_.inner[axis - axes];
    const std::int64_t step =
        count_of({case_.inner.begin() + (axis - axes) + 1, case_.inner.end()});
    for (std::int64_t place = 0; place < structure.entries * lanes; ++place) {
      if (place / step % width != 0) continue;
      Shape& row = rows.emplace_back();
      for (std::int64_t index = 0; index < width; ++index) row.push_back(place + index * step);
    }
    return rows;
  }
  std::map<Shape, Shape> segments;
  for (std::int64_t entry = 0; entry < structure.entries; ++entry) {
    Shape key = structure.key(entry);
    if (structure.is_tensor() && rank > 0) key[axis] = 0;
    segments[key].push_back(entry);
  }
  for (const auto& [key, entries] : segments) {
    for (std::int64_t lane = 0; lane < count_of(case_.outer) * lanes; ++lane) {
      Shape& row = rows.emplace_back();
      for (const std::int64_t entry : entries) {
        row.push_back((lane / lanes * structure.entries + entry) * lanes + lane % lanes);
      }
    }
  }
  return rows;
}

Values SparseTrial::make_grad(Random& random) {
  const Structure& to = case_.structure;
  const Structure& own = case_.grad_structure.value_or(to);
  const Shape leading = case_.dense_grad ? to.sizes : own.entry_shape();
  const Shape shape = joined(joined(case_.outer, leading), case_.inner);
  grad_.emplace(case_.grad_type, shape,
                layout_of(random, shape, case_.dense_grad ? 1 : leading.size()));
  Values given = random.normal(count_of(shape));
  // Duplicates then have an exact sum.
  for (double& value : given) value = own.coalesced ? value : std::round(value * 16) / 16;
  grad_->assign(given);
  given = grad_->values();
  if (!case_.grad_structure && !case_.dense_grad) return given;

  std::map<Shape, Shape> holders;
  for (std::int64_t entry = 0; entry < own.entries; ++entry) {
    const Shape key = own.key(entry);
    std::int64_t place = 0;
    for (std::size_t axis = 0; case_.dense_grad && axis < key.size(); ++axis) {
      place = place * to.sizes[axis] + key[axis];
    }
    holders[key].push_back(case_.dense_grad ? place : entry);
  }
  const std::int64_t lanes = count_of(case_.inner);
  Values grad(to.entries * lanes);
  for (std::int64_t entry = 0; entry < to.entries; ++entry) {
    for (const std::int64_t holder : holders[to.key(entry)]) {
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        grad[entry * lanes + lane] += given[holder * lanes + lane];
      }
    }
  }
  return grad;
}

Values SparseTrial::run(Site& site, const Structure& structure) const {
  Stage stage(site);
  Pattern pattern = stage.pattern(structure, case_.inner);
  if (case_.prepared) pattern = stage.prepare(pattern, case_.dim.value_or(-1));
  const bool backward = case_.form.is_backward();
  const View out = stage.output(!case_.in_place ? *out_ : backward ? *grad_ : *source_);
  Arrays arrays{.out = out};
  (case_.form.from_y ? arrays.y : arrays.x) =
      case_.in_place && !backward ? ConstView(out) : stage.input(*source_);
  if (backward) arrays.grad = case_.in_place ? ConstView(out) : stage.input(*grad_);
  SparseOptions options{.dim = case_.dim,
                        .scale = case_.scale,
                        .temperature = case_.temperature,
                        .empty = case_.empty,
                        .dense_grad = case_.dense_grad};
  if (case_.grad_structure)
    options.grad_pattern = stage.pattern(*case_.grad_structure, case_.inner);

  const HostArray before = stage.array(out);
  try {
    stage.run(sparse::softmax_call(case_.form.operation, pattern, arrays, options));
  } catch (const Error&) {
    if (!stage.array(out).same_bytes(before)) throw std::logic_error("it wrote, and then refused");
    throw;
  }
  if (stage.array(out).unwritten() > 0) throw std::logic_error("some results were not written");
  return stage.array(out).values();
}

std::string SparseTrial::judge(const Values& result) const {
  constexpr int most_shown = 3;
  std::ostringstream faults;
  faults.precision(17);
  std::int64_t wrong = 0;
  for (std::size_t place = 0; place < result.size(); ++place) {
    const Allowed& range = allowed_.at(place);
    if (range.admits(result[place]) || ++wrong > most_shown) continue;
    faults << "value " << place << " is " << result[place] << "; exact " << range.exact
           << ", allowed " << range.low << " to " << range.high << "\n";
  }
  if (wrong > 0) faults << wrong << " of " << result.size() << " are wrong";
  return faults.str();
}

}  // namespace softlight::test
