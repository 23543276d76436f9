// The CPU as a Backend.
#pragma once

#include "cpu/backend.hpp"
#include "support/backend.hpp"

namespace softlight::test {

/// The public API, on the instruction set that the library picks.
class ApiBackend : public Backend {
 public:
  explicit ApiBackend(const Context& context = {}) : context_(context) {}
  std::optional<std::string> run(const DenseCall& call, HostArrays& arrays) override;

 private:
  Context context_;
};

/// One instruction set, whatever the library would pick.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const cpu::InstructionSet& set, const Context& context = {})
      : set_(set), context_(context) {}
  std::optional<std::string> run(const DenseCall& call, HostArrays& arrays) override;
  /// The same for arrays that lie elsewhere.
  std::string launch(const Arguments& arguments);

 private:
  cpu::InstructionSet set_;
  Context context_;
};

}  // namespace softlight::test
