// A loss and its gradient over more than 2^31 and 2^32 logits, on each schedule.
#include "loss/fixture.hpp"
#include "loss/loss_reference.hpp"
#include "support/repeated.hpp"

namespace softlight::test {
namespace {

class HugeLossSchedules : public LossTest {
 protected:
  void check_beyond(std::int64_t count) {
    const Shape shape = target().transposed                ? Shape{3, 2000, 40}
                        : target().family == Family::split ? Shape{7, 20001}
                                                           : Shape{7, 4001};
    const LossCase call{
        .scores = {.shape = shape, .dtype = DType::bf16, .options = {.dim = 1}, .in_place = true}};
    const HostArrays small = make_arrays(call);
    const Expected expected = expected_of(call, small);
    const std::int64_t repeats = repeats_beyond(count, shape, false);
    std::map<Role, Repeated> large;
    std::map<Role, View> views;
    for (const auto& [role, array] : small) {
      large.try_emplace(role, accelerator(), array, 0, repeats);
      views.emplace(role, large.at(role).view());
    }

    const LossRequest sized = make_request(call, views, false);
    const Repeated state(accelerator(), {DType::f64, {1}}, 0,
                         loss_state_size(sized.loss, sized.arrays, sized.options));
    for (const bool backward : {false, true}) {
      Executor& executor = *executors()[0];
      executor.admit(state.region());
      for (const auto& [role, array] : large) executor.admit(array.region());
      LossRequest request = make_request(call, views, backward);
      request.arrays.state = state.view();
      const std::string route = executor.run(request);
      EXPECT_EQ(route.find("planned"), std::string::npos) << route;
      const Repeated& result = large.at(backward ? Role::x : Role::out);
      EXPECT_EQ(result.judge(expected.at(backward ? Role::dx : Role::out)), "") << route;
    }
  }
};

TEST_P(HugeLossSchedules, OverTwoToThe31AndTwoToThe32Logits) {
  if (target().family == Family::cluster && accelerator().gpu().info().max_cluster == 1) {
    GTEST_SKIP() << "this GPU has no clusters";
  }
  for (const std::int64_t count : is_emulated() ? Shape{0} : Shape{1LL << 31, 1LL << 32}) {
    const std::string lack = lack_of_memory_in([&] { check_beyond(count); });
    if (!lack.empty()) GTEST_SKIP() << lack;
  }
}

/// With more effort the emulation runs a few repeats, which tests this file where there is no GPU.
INSTANTIATE_TEST_SUITE_P(, HugeLossSchedules, ::testing::ValuesIn(costly_family_targets()),
                         target_name);

}  // namespace
}  // namespace softlight::test
