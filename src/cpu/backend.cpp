// Plans a call and shares it out among threads.
#include "cpu/backend.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "core/diagnostics.hpp"
#include "core/dtype.hpp"
#include "core/workspace.hpp"
#include "cpu/columns.hpp"
#include "cpu/parallel_for.hpp"
#include "cpu/pipeline.hpp"
#include "cpu/settings.hpp"
#include "cpu/worker.hpp"

namespace softlight::cpu {
namespace {

/// Each of the panels before `end` goes to one thread.
void run_whole_panels(const Job& job, Pipeline pipeline, const Context& context, int threads,
                      std::int64_t end) {
  parallel_for(context, threads, end, [&](std::int64_t first, std::int64_t last) {
    if (pipeline != nullptr) return run_pipeline(job, pipeline, first, last);
    Worker worker(job, true);
    for (std::int64_t index = first; index < last; ++index)
      worker.run_panel(job.access.panel(index));
  });
}

/// The parts of the panels from `begin` on are shared out, once for each pass.
void run_split_panels(const Job& job, const Context& context, int threads, std::int64_t begin) {
  const Plan& plan = job.plan;
  const std::int64_t panels = plan.panels - begin;
  std::vector<PanelStates> states(panels);
  BorrowedScratch scratch;
  scratch->provide(size_of(job.problem.real), [&](Layout& layout) {
    for (PanelStates& of_panel : states) of_panel.lay_out(layout, job);
  });
  const auto pass = [&](auto step) {
    parallel_for(context, threads, panels * plan.parts, [&](std::int64_t first, std::int64_t last) {
      Worker worker(job, false);
      for (std::int64_t index = first; index < last; ++index) {
        const std::int64_t panel = index / plan.parts;
        (worker.*step)(job.access.panel(begin + panel), index % plan.parts, states[panel]);
      }
    });
  };

  if (job.problem.recipe.stage != ops::Stage::finish) pass(&Worker::reduce_part);
  const bool merges_much = !job.along() || plan.table_lines > 0;
  const int mergers = merges_much ? static_cast<int>(std::min<std::int64_t>(threads, panels)) : 1;
  parallel_for(context, mergers, panels, [&](std::int64_t first, std::int64_t last) {
    Worker merger(job, false);
    for (std::int64_t panel = first; panel < last; ++panel)
      merger.merge_parts(job.access.panel(begin + panel), states[panel]);
  });
  if (job.problem.recipe.writes_elements()) pass(&Worker::emit_part);
}

/// A loss's gradient that sums its rows again does so with the kernels of the forward pass.
RecipeKernels kernels_for(ops::Recipe recipe, const Kernels& kernels) {
  RecipeKernels own = kernels.for_recipe(recipe);
  if (recipe.formula != ops::Formula::loss_grad) return own;
  recipe.formula = ops::Formula::loss;
  const RecipeKernels& forward = kernels.for_recipe(recipe);
  own.along.reduce = forward.along.reduce;
  own.across.reduce = forward.across.reduce;
  own.merge = forward.merge;
  return own;
}

std::string to_string(const Job& job, bool is_piped, int threads, std::int64_t whole_panels) {
  const Plan& plan = job.plan;
  std::string text = is_piped ? " pipeline" : " tiles";
  text += plan.lanes == Lanes::along ? " lanes=along" : " lanes=across";
  for (const auto& [name, value] : {std::pair{" panels=", plan.panels},
                                    {" panel_rows=", plan.panel_rows},
                                    {" split_panels=", plan.panels - whole_panels},
                                    {" tiles=", plan.tiles},
                                    {" tile_width=", plan.tile_width},
                                    {" threads=", threads}}) {
    text += name + std::to_string(value);
  }
  return text;
}

void run_panels(const Problem& problem, const Kernels& kernels, const Context& context,
                const InstructionSet& set) {
  const Plan plan = make_plan(problem, kernels.lanes);
  const Access access(problem, plan, kernels, set.has_distant_cache);
  const RecipeKernels recipe = kernels_for(problem.recipe, kernels);
  const Job job{problem, plan, kernels, recipe, access, set.has_distant_cache};
  const Pipeline pipeline = choose_pipeline(job);
  const bool is_piped = pipeline != nullptr;
  const std::int64_t parts = is_piped ? 1 : plan.parts;
  const int threads = count_threads(
      context, problem.rows * std::max<std::int64_t>(problem.width, 1), plan.panels * parts);
  // Where a few panels do not go evenly among the threads, those left over are split.
  const bool splits = parts > 1 && plan.panels < tuning::ample_thread_panels * threads;
  const std::int64_t whole = splits ? plan.panels - plan.panels % threads : plan.panels;
  if (prints_plans()) {
    print_plan("cpu", softlight::to_string(problem),
               set.name + to_string(job, is_piped, threads, whole));
  }
  if (whole > 0) run_whole_panels(job, pipeline, context, threads, whole);
  if (whole < plan.panels) run_split_panels(job, context, threads, whole);
}

}  // namespace

void run(const Problem& problem, const Context& context, const InstructionSet& set) {
  const Kernels& kernels = problem.real == DType::f64 ? *set.f64 : *set.f32;
  with_host_memory([&] {
    if (const auto columns = Columns::of(problem, kernels)) return columns->run(context, set);
    run_panels(problem, kernels, context, set);
  });
}

std::int64_t count_panels(const Problem& problem, const InstructionSet& set) {
  return make_plan(problem, (problem.real == DType::f64 ? set.f64 : set.f32)->lanes).panels;
}

void run(const Problem& problem, const Context& context) {
  run(problem, context, chosen_instruction_set());
}

}  // namespace softlight::cpu
