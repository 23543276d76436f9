// What lengths and bands exclude is not read. The emulation refuses any access to a 16-byte pack
// that holds nothing included; for the CPU, such pages are made unreadable.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "dense/fixture.hpp"
#include "support/cpu_backend.hpp"
#include "support/mirror.hpp"
#include "support/rows.hpp"

namespace softlight::test {
namespace {

/// Offsets into an array's storage.
using Stretches = std::vector<std::pair<std::size_t, std::size_t>>;

/// All of an array that a call needs, in whole aligned units.
Stretches needed_of(const DenseCall& call, HostArrays& arrays, Role role, std::size_t unit) {
  HostArray& array = arrays.at(role);
  if (is_output(role) || array.shape() != call.shape) return {{0, array.storage().size()}};
  const Values included = included_by(call, arrays);
  const View view = array.view();
  const auto offsets = offsets_of(call.shape, Shape(view.strides.begin(), view.strides.end()));
  const std::int64_t origin = static_cast<std::byte*>(view.data) - array.storage().data();
  std::vector<bool> needed(array.storage().size() / unit + 1);
  for (std::size_t place = 0; place < offsets.size(); ++place) {
    if (included[place] != 0)
      needed[(origin + offsets[place] * format_of(view.dtype).bytes) / unit] = true;
  }
  Stretches stretches;
  for (std::size_t index = 0; index < needed.size(); ++index) {
    if (!needed[index]) continue;
    if (index == 0 || !needed[index - 1]) stretches.emplace_back(index * unit, 0);
    stretches.back().second = (index + 1) * unit;
  }
  return stretches;
}

class FencedEmulation : public Backend {
 public:
  FencedEmulation(Accelerator& accelerator, Family family)
      : accelerator_(accelerator), backend_(accelerator, chooser_of(family)) {}

  std::optional<std::string> run(const DenseCall& call, HostArrays& arrays) override {
    std::vector<Mirror> mirrors;
    std::map<Role, View> views;
    Accelerator::Regions regions;
    for (auto& [role, array] : arrays) {
      views.emplace(role, mirrors.emplace_back(accelerator_, array).view());
      for (const auto& [first, end] : needed_of(call, arrays, role, 16)) {
        regions.push_back(mirrors.back().region(first, end));
      }
    }
    std::optional<std::string> route = backend_.launch(make_arguments(call, views), regions);
    for (const Mirror& mirror : mirrors) mirror.fetch();
    return route;
  }

 private:
  Accelerator& accelerator_;
  CudaBackend backend_;
};

/// A stray read ends the process.
class FencedCpu : public Backend {
 public:
  explicit FencedCpu(const cpu::InstructionSet& set) : backend_(set) {}

  std::optional<std::string> run(const DenseCall& call, HostArrays& arrays) override {
    std::map<Role, std::shared_ptr<std::byte>> copies;
    std::map<Role, View> views;
    for (auto& [role, array] : arrays) {
      const std::span<std::byte> storage = array.storage();
      std::byte* copy = (copies[role] = unreadable(storage.size())).get();
      for (const auto& [first, end] : needed_of(call, arrays, role, sysconf(_SC_PAGESIZE))) {
        if (mprotect(copy + first, end - first, PROT_READ | PROT_WRITE) != 0) {
          throw std::runtime_error("mprotect failed");
        }
        std::memcpy(copy + first, &storage[first], std::min(end, storage.size()) - first);
      }
      views.emplace(role, array.view_in(copy));
    }
    std::string route = backend_.launch(make_arguments(call, views));
    for (auto& [role, array] : arrays) {
      if (is_output(role))
        std::memcpy(array.storage().data(), copies[role].get(), array.storage().size());
    }
    return route;
  }

 private:
  static std::shared_ptr<std::byte> unreadable(std::size_t size) {
    void* pages = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::runtime_error("mmap failed");
    return {static_cast<std::byte*>(pages), [size](std::byte* first) { munmap(first, size); }};
  }

  CpuBackend backend_;
};

class Unread : public OnEverySchedule {
 protected:
  void check_fenced(const DenseCall& call) {
    for (const cpu::InstructionSet& set : target().instruction_sets) {
      FencedCpu backend(set);
      check(call, backend);
    }
    if (const std::optional<Family> family = target().family) {
      FencedEmulation backend(accelerator(), *family);
      check(call, backend);
    }
  }
};

TEST_P(Unread, BeyondLengthsAndOutsideTheBand) {
  const std::int64_t width = target().machine == Machine::cpu ? 6001 : usual_width();
  int index = 0;
  for (const Form& form : {forms::softmax, forms::softmax_from_y, forms::log_from_x}) {
    if (!takes(++index, 2) && form.is_backward()) continue;
    DenseCall call = arranged({.form = form,
                               .shape = {usual_rows, width},
                               .extras = {{Role::bias, {}}, {Role::lengths, {}}}});
    for (const Options& options : {Options{.window = Window{width, width}},
                                   {.causal = true, .diagonal = width / 3},
                                   {.window = Window{width / 5, 7}, .diagonal = width / 2}}) {
      call.options = options;
      check_fenced(call);
    }
  }
}

TEST(UnreadOnCpu, AShortRowBesideFullOnes) {
  const std::int64_t width = sysconf(_SC_PAGESIZE) / 4;
  const auto full = static_cast<double>(width);
  const Trial trial(
      {.shape = {4, width}, .extras = {{Role::lengths, {.values = {full, 0, full, 0}}}}});
  for (const cpu::InstructionSet& set : cpu::supported_instruction_sets()) {
    FencedCpu backend(set);
    EXPECT_EQ(trial.run(backend).fault, "");
  }
}

std::vector<Target> fenced_targets() {
  std::vector<Target> targets = schedule_targets();
  std::erase_if(targets, [](const Target& target) {
    return target.machine == Machine::gpu || target.instruction_sets.size() > 1;
  });
  return targets;
}

INSTANTIATE_TEST_SUITE_P(, Unread, ::testing::ValuesIn(fenced_targets()), name_of_target);

}  // namespace
}  // namespace softlight::test
