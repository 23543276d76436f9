#include "request.hpp"

#include <algorithm>
#include <array>
#include <tuple>

namespace softlight::python {

Request::Request(Operation operation, nb::handle dim, nb::handle axis, const nb::tuple& score,
                 nb::handle batch_invariant, nb::handle accumulate, nb::handle empty,
                 nb::handle dropout, nb::handle seed, nb::handle return_lse, nb::handle keepdim,
                 nb::handle return_undropped)
    : operation(operation),
      dim(parse_dim(dim, axis)),
      dropout(parse_number("dropout", dropout)),
      accumulate(parse_flag("accumulate", accumulate)),
      return_lse(parse_flag("return_lse", return_lse)),
      keepdim(parse_flag("keepdim", keepdim)),
      return_undropped(parse_flag("return_undropped", return_undropped)),
      empty_(parse_empty(empty)),
      batch_invariant_(parse_flag("batch_invariant", batch_invariant)) {
  const auto [scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal] =
      unpack<10>(score);
  scale_ = parse_number("scale", scale);
  causal_ = parse_flag("causal", causal);
  if (!softcap.is_none()) softcap_ = parse_number("softcap", softcap);
  if (!window.is_none()) window_ = parse_window(window);
  if (!diagonal.is_none()) diagonal_ = parse_integer("diagonal", diagonal);

  const std::array arrays{
      bias, set_temperature(temperature), set_sink(sink), mask, lengths, set_seed(seed)};
  if (std::ranges::all_of(arrays, &nb::handle::is_none)) return;
  arrays_ = std::apply([](auto... each) { return nb::make_tuple(each...); }, arrays);
}

nb::handle Request::set_temperature(nb::handle value) {
  if (value.is_none()) refuse_type("temperature", value, "a real number or an array");
  if (!is_number(value)) return value;
  temperature_ = parse_number("temperature", value);
  return Py_None;
}

nb::handle Request::set_sink(nb::handle value) {
  has_sink_ = !value.is_none();
  if (value.is_none() || !is_number(value)) return value;
  sink_ = parse_number("sink", value);
  return Py_None;
}

nb::handle Request::set_seed(nb::handle value) {
  if (!value.is_none()) philox_ = parse_philox(value);
  return philox_ ? Py_None : value;
}

Options Request::options() const {
  Options options;
  options.dim = dim;
  options.scale = scale_;
  options.temperature = temperature_;
  options.accumulate = accumulate;
  options.empty = empty_;
  options.batch_invariant = batch_invariant_;
  options.softcap = softcap_;
  options.sink = sink_;
  options.causal = causal_;
  options.window = window_;
  options.diagonal = diagonal_;
  options.dropout = dropout;
  if (philox_) options.seed = *philox_;
  return options;
}

nb::object Request::take_arrays() {
  if (!arrays_.is_valid()) return nb::none();
  return std::move(arrays_);
}

}  // namespace softlight::python
