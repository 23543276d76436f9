// The contests that settle where the planner changes from one rule or table to another.
#include "contests.hpp"
#include "work_class.hpp"

namespace softlight::tune {
namespace {

using cuda::Tuning;

Contest staged_limit_contest(const WorkClass& work) {
  Contest contest = work.contest("staged limit");
  for (int limit = 64; limit <= 4096; limit *= 2) {
    contest.workloads.push_back(work.workload(false, limit - limit / 8 + 1));
    contest.workloads.push_back(work.workload(true, limit / 2 + limit / 8 + 1));
    contest.entrants.emplace_back([=](Tuning& tuning) { work.of(tuning).staged_up_to = limit; });
  }
  return contest;
}

Contest options_contest(const WorkClass& work) {
  Contest contest = work.contest("options");
  for (const Mix mix : {Mix::bias_and_dropout, Mix::two_biases, Mix::causal}) {
    for (const std::int64_t width : {128, 197, 384, 1024, 4096}) {
      contest.workloads.push_back(
          {.dtype = work.dtype, .backward = work.backward, .width = width, .mix = mix});
    }
  }
  for (const int elements : {8, 16, 32, 64}) {
    contest.entrants.emplace_back(
        [=](Tuning& tuning) { work.of(tuning).option_elements = elements; });
  }
  return contest;
}

Contest few_rows_contest() {
  Contest contest{"few rows", {}, {[](Tuning&) {}}};
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const std::int64_t rows : {1, 6, 24}) {
      for (const std::int64_t width : {30000, 140000, 400000}) {
        contest.workloads.push_back({.dtype = dtype, .width = width, .outer = rows});
      }
    }
  }
  for (const int least : {4096, 16384}) {
    for (const int most : {16384, 32768, 65536, 131072}) {
      for (const int packs : {2, 4, 8}) {
        contest.entrants.emplace_back(
            [=](Tuning& tuning) { tuning.few_rows = {least, most, packs}; });
      }
    }
  }
  return contest;
}

}  // namespace

std::vector<Contest> threshold_contests() {
  std::vector<Contest> contests{few_rows_contest()};
  for (const WorkClass& work : work_classes) {
    contests.push_back(staged_limit_contest(work));
    contests.push_back(options_contest(work));
  }
  return contests;
}

}  // namespace softlight::tune
