// SOFTLIGHT_PRINT_PLAN and SOFTLIGHT_DUMP_DIR.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "cuda/jit/compiler.hpp"
#include "cuda/jit/headers.hpp"
#include "cuda/jit/stand_in.hpp"
#include "jit/sandbox.hpp"
#include "softlight/loss.hpp"
#include "softlight/prepare.hpp"
#include "softlight/sparse.hpp"
#include "support/required.hpp"

namespace softlight::test {
namespace {

using enum DType;

Context gpu() { return {.device = Device::cuda(), .workspace = {placeholder(), 1 << 20}}; }

void run_softmax(const Context& context) {
  softmax(anywhere(bf16, {4096, 128}), anywhere(bf16, {4096, 128}), {}, context);
}

/// Expects a line on stderr for each of `starts`, and no other.
void expect_lines(const std::vector<std::string>& starts, const std::function<void()>& call) {
  testing::internal::CaptureStderr();
  call();
  const std::string printed = testing::internal::GetCapturedStderr();
  ASSERT_EQ(std::ranges::count(printed, '\n'), std::ssize(starts)) << printed;
  std::istringstream lines(printed);
  for (const std::string& start : starts) {
    std::string line;
    std::getline(lines, line);
    EXPECT_TRUE(line.starts_with("softlight: " + start)) << line;
  }
}

using PrintPlan = MockGpu;

TEST_F(PrintPlan, ShowsEachStepOnAGpu) {
  with_mocks([](mock::Driver& driver) {
    setenv("SOFTLIGHT_PRINT_PLAN", "1", 1);
    for (int call = 0; call < 2; ++call) {  // the second is a remembered one
      expect_lines({"sm_90: softmax, 4096 x 128, f32 arithmetic, source=bf16 out=bf16: resident "},
                   [] { run_softmax(gpu()); });
    }
    expect_lines({"sm_90: loss, 8 x 100,", "sm_90: total of 1 groups:"}, [] {
      run_loss(Loss::cross_entropy,
               {.logits = anywhere(f32, {8, 100}),
                .target = anywhere(i64, {8}),
                .out = anywhere(f32, {})},
               {}, gpu());
    });
    expect_lines(
        {"sm_90: sparse clear:", "sm_90: sparse mark_offsets:", "sm_90: sparse segments, softmax:"},
        [] {
          run_sparse(Operation::softmax, Pattern::segment_offsets(anywhere(i64, {4})),
                     {.x = anywhere(f32, {9}), .out = anywhere(f32, {9})}, {}, gpu());
        });
    expect_lines({"sm_90: dropout_mask, 9 elements:"},
                 [] { dropout_mask({9}, 0.5, Philox{}, anywhere(boolean, {9}), gpu()); });
    EXPECT_EQ(driver.launches.size(), 8);
    expect_lines({"sm_80: softmax,"}, [] { run_softmax(prepare("sm_80")); });
    expect_lines({}, [] { run_softmax(jit::checking_context()); });
  });
}

TEST_F(PrintPlan, ShowsEachStepOnTheCpu) {
  in_child([] {
    setenv("SOFTLIGHT_PRINT_PLAN", "1", 1);
    const std::array<float, 4> x{};
    std::array<float, 4> y{};
    const std::array<std::int64_t, 2> numbers{0, 4};
    expect_lines({"cpu: softmax, 1 x 4, f32 arithmetic, source=f32 out=f32: "},
                 [&] { softmax({x.data(), {4}}, {y.data(), {4}}); });
    expect_lines({"cpu: loss, 1 x 4,", "cpu: total of 1 groups:"}, [&] {
      run_loss(Loss::cross_entropy, {.logits = ConstView(x.data(), {1, 4}),
                                     .target = ConstView(numbers.data(), {1}),
                                     .out = View(y.data(), {})});
    });
    expect_lines({"cpu: sparse segments, softmax, 4 entries:"}, [&] {
      run_sparse(Operation::softmax, Pattern::segment_offsets({numbers.data(), {2}}),
                 {.x = ConstView(x.data(), {4}), .out = View(y.data(), {4})});
    });
    EXPECT_EQ(info_item("print plans").value, "on, to stderr");
  });
}

TEST_F(PrintPlan, IsSilentUnlessAskedAndRefusesABadValue) {
  for (const char* off : {"", "0"}) {
    with_mocks([off](mock::Driver&) {
      setenv("SOFTLIGHT_PRINT_PLAN", off, 1);
      expect_lines({}, [] { run_softmax(gpu()); });
    });
  }
  with_mocks([](mock::Driver& driver) {
    setenv("SOFTLIGHT_PRINT_PLAN", "yes", 1);
    expect_error(ErrorKind::value, {"SOFTLIGHT_PRINT_PLAN", "yes"}, [] { run_softmax(gpu()); });
    EXPECT_TRUE(driver.launches.empty());
    EXPECT_PRED2(contains, info_item("print plans").remedy, "unset it");
  });
}

class Dump : public MockGpu {
 protected:
  /// The one file of the resident kernel with that extension.
  [[nodiscard]] fs::path dumped(const std::string& extension) const {
    std::vector<fs::path> found;
    for (const fs::path& path : fs::directory_iterator(dumps)) {
      if (path.filename().string().starts_with("softlight_resident-sm_90-") &&
          path.extension() == extension) {
        found.push_back(path);
      }
    }
    EXPECT_EQ(found.size(), 1) << extension;
    return found.at(0);
  }

  [[nodiscard]] fs::path header(const std::string& path) const {
    return dumps / ("include-" + std::string(jit::embedded_headers_digest(), 12)) / path;
  }

  static std::string text_of(const fs::path& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  fs::path dumps = folder / "new" / "my kernels";
};

TEST_F(Dump, RunsTheCubinThatItWritesAndKeepsItOutOfTheCache) {
  for (const bool dumping : {true, false, true}) {  // on a cold cache, and then on a warm one
    fs::remove_all(dumps);
    with_mocks([&](mock::Driver& driver) {
      setenv("SOFTLIGHT_DUMP_DIR", dumping ? dumps.c_str() : "", 1);
      run_softmax(gpu());
      const std::string& cubin = driver.launches.at(0).module->cubin;
      EXPECT_EQ(contains(cubin, "--generate-line-info"), dumping);
      if (!dumping) {
        EXPECT_EQ(mock_compiles(), 0);
        EXPECT_FALSE(fs::exists(dumps));
        return;
      }
      EXPECT_EQ(text_of(dumped(".cubin")), cubin);
      EXPECT_PRED2(contains, text_of(dumped(".cu")), "SOFTLIGHT_KERNEL(softlight_resident");
      for (const auto& [path, text] : jit::embedded_headers())
        EXPECT_EQ(text_of(header(path)), text);
      EXPECT_EQ(info_item("dump folder").value, dumps);
    });
  }
}

TEST_F(Dump, NamesItsFilesInTheLineInformationWithNoGpu) {
  in_child([&] {
    if (const std::string why = lacks_nvrtc(90); !why.empty()) GTEST_SKIP() << why;
    fs::current_path(folder);
    setenv("SOFTLIGHT_DUMP_DIR", "new/my kernels", 1);
    run_softmax(prepare("sm_90"));
    const std::string cubin = text_of(dumped(".cubin"));
    EXPECT_TRUE(contains(cubin, ".debug_line"));
    EXPECT_TRUE(contains(cubin, dumped(".cu").filename()));
    EXPECT_TRUE(contains(cubin, fs::canonical(header("cuda/device"))));
    EXPECT_TRUE(contains(cubin, "fragment.cuh"));
    EXPECT_PRED2(contains, text_of(dumped(".log")), "registers");
  });
}

TEST_F(Dump, RefusesAPathThatTheCompilerCannotSpell) {
  for (const char* name : {"a\"b", "a\\b", "a\nb", "caf\xc3\xa9"}) {
    with_mocks([&](mock::Driver&) {
      setenv("SOFTLIGHT_DUMP_DIR", (folder / name).c_str(), 1);
      expect_error(ErrorKind::value, {"SOFTLIGHT_DUMP_DIR", "ASCII"}, [] { run_softmax(gpu()); });
    });
  }
}

TEST_F(Dump, SaysSoIfItCannotWrite) {
  std::ofstream(folder / "new") << "a file";
  with_mocks([&](mock::Driver&) {
    setenv("SOFTLIGHT_DUMP_DIR", dumps.c_str(), 1);
    expect_error(ErrorKind::unavailable, {"cannot write to", "SOFTLIGHT_DUMP_DIR"},
                 [] { run_softmax(gpu()); });
    EXPECT_PRED2(contains, info_item("dump folder").remedy, "SOFTLIGHT_DUMP_DIR");
  });
}

}  // namespace
}  // namespace softlight::test
