// An element size and a direction. Each has tables and thresholds of its own.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "contests.hpp"
#include "core/dtype.hpp"

namespace softlight::tune {

struct WorkClass {
  DType dtype;
  bool backward;

  [[nodiscard]] int vector() const { return cuda::pack_bytes / size_of(dtype); }
  [[nodiscard]] int inputs() const { return backward ? 2 : 1; }
  [[nodiscard]] cuda::ClassTuning& of(cuda::Tuning& tuning) const {
    return tuning.classes[dtype == DType::f32 ? 1 : 0][backward ? 1 : 0];
  }
  [[nodiscard]] Workload workload(bool log, std::int64_t width, std::int64_t inner = 1) const {
    return {dtype, backward, log, std::max<std::int64_t>(width, 1), inner};
  }
  [[nodiscard]] Contest contest(const std::string& entry) const {
    return {entry + " " + name_of(dtype) + (backward ? " back" : " forward"),
            {},
            {[](cuda::Tuning&) {}}};
  }
};

inline constexpr std::array<WorkClass, 4> work_classes{
    {{DType::bf16, false}, {DType::bf16, true}, {DType::f32, false}, {DType::f32, true}}};

}  // namespace softlight::tune
