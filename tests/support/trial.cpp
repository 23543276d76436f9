#include "support/trial.hpp"

#include <algorithm>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace softlight::test {
namespace {

Shape index_of(std::int64_t place, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; place /= shape[axis]) {
    index[axis] = place % shape[axis];
  }
  return index;
}

void compare(std::ostream& faults, Role role, const Shape& shape, const Values& values,
             const std::vector<Allowed>& allowed) {
  constexpr int most_shown = 3;
  std::int64_t wrong = 0;
  for (std::int64_t place = 0; place < std::ssize(values); ++place) {
    const Allowed& range = allowed.at(place);
    if (range.admits(values[place]) || ++wrong > most_shown) continue;
    faults << name_of(role) << text_of(index_of(place, shape)) << " is " << values[place]
           << "; exact " << range.exact << ", allowed " << range.low << " to " << range.high
           << "\n";
  }
  if (wrong > most_shown) faults << wrong << " of " << values.size() << " are wrong\n";
}

}  // namespace

std::string faults_of_output(Role role, const HostArray& array, const Expected& expected) {
  std::ostringstream faults;
  faults.precision(17);
  if (!array.guards_intact()) faults << "bytes beside " << name_of(role) << " were written\n";
  if (const std::int64_t count = array.unwritten(); count > 0) {
    faults << count << " elements of " << name_of(role) << " hold poison\n";
  }
  if (count_of(array.shape()) > 0) {
    compare(faults, role, array.shape(), array.values(), expected.at(role));
  }
  return faults.str();
}

const Values& Outcome::of(Role role) const {
  if (role == Role::out) return out;
  return role == Role::lse ? lse : extras.at(role);
}

bool same_bits(const Outcome& left, const Outcome& right) {
  return same_bits(left.out, right.out) && same_bits(left.lse, right.lse) &&
         std::ranges::equal(left.extras, right.extras, [](const auto& one, const auto& other) {
           return same_bits(one.second, other.second);
         });
}

Trial::Trial(DenseCall call)
    : call_(std::move(call)), arrays_(make_arrays(call_)), expected_(expected_of(call_, arrays_)) {}

Outcome Trial::run(Backend& backend) const {
  HostArrays after = arrays_;
  std::optional<std::string> route;
  try {
    route = backend.run(call_, after);
  } catch (const std::exception& error) {
    throw std::runtime_error(error.what() + ("\nin " + text_of(call_)));
  }
  Outcome outcome;
  outcome.ran = route.has_value();
  if (outcome.ran) {
    outcome.out = after.at(holder_of(call_, Role::out)).values();
    if (after.contains(Role::lse)) outcome.lse = after.at(Role::lse).values();
    for (const auto& [role, operand] : call_.extras) {
      if (is_output(role)) outcome.extras[role] = after.at(role).values();
    }
  }
  outcome.fault = outcome.ran ? judge(after) : "it did not run\n";
  if (!outcome.fault.empty())
    outcome.fault += "in " + text_of(call_) + "\non " + route.value_or("");
  return outcome;
}

std::string Trial::judge(const HostArrays& after) const {
  std::ostringstream faults;
  for (const auto& [holder, array] : after) {
    const Role role = holder == holder_of(call_, Role::out) ? Role::out : holder;
    if (!is_output(role)) {
      if (!array.same_bytes(arrays_.at(holder))) faults << name_of(role) << " was changed\n";
      continue;
    }
    faults << faults_of_output(role, array, expected_);
  }
  return faults.str();
}

}  // namespace softlight::test
