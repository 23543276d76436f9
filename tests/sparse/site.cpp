#include "sparse/site.hpp"

#include <algorithm>
#include <stdexcept>

#include "families/sparse/cpu/steps.hpp"
#include "families/sparse/cuda/backend.hpp"
#include "support/passes.hpp"

namespace softlight::test {

Site::Site(const cpu::InstructionSet& set, const Context& context)
    : context_(context), backend_(sparse::cpu_backend(context, set)) {}

Site::Site(std::unique_ptr<Accelerator> accelerator,
           const std::optional<cuda::segmented::Tuning>& tuning)
    : context_{.device = Device::cuda()}, accelerator_(std::move(accelerator)) {
  constexpr cuda::segmented::Tuning small{.threads = 32,
                                          .run = 3,
                                          .merge_threads = 32,
                                          .finish_threads = 32,
                                          .scatter_threads = 64,
                                          .sort_run = 4};
  if (accelerator_->is_real() && !tuning) {
    backend_ = sparse::cuda_backend(context_);
  } else {
    runner_ = std::make_unique<cuda::Runner>(accelerator_->gpu());
    backend_ = cuda::segmented::make_backend(*runner_, nullptr, tuning.value_or(small));
  }
}

View Stage::add(HostArray array, bool is_output) {
  Held& held = held_.emplace_back(Held{std::move(array)});
  if (!is_output) held.original = held.array;
  if (!site_.is_cpu()) held.mirror.emplace(*site_.accelerator_, held.array);
  const View view = held.mirror ? held.mirror->view() : held.array.view();
  held.data = view.data;
  return view;
}

const HostArray& Stage::array(const ConstView& view) const {
  return std::ranges::find(held_, view.data, &Held::data)->array;
}

Pattern Stage::pattern(const Structure& structure, const Shape& dense_shape) {
  const auto indices = [&](const Shape& shape, const auto& numbers) {
    HostArray array(structure.index_type, shape, stepped(shape, structure.step));
    array.assign(Values(numbers.begin(), numbers.end()));
    return input(std::move(array));
  };
  const auto offsets = [&](Shape shape, std::int64_t lines) {
    shape.back() = lines + 1;
    return indices(shape, structure.offsets.empty() ? structure.true_offsets() : structure.offsets);
  };
  const Shape& sizes = structure.sizes;
  const Shape entries = structure.entry_shape();
  if (structure.storage == Storage::segment_offsets) {
    return Pattern::segment_offsets(offsets(entries, sizes[0]));
  }
  if (structure.storage == Storage::segment_ids) {
    return Pattern::segment_ids(indices(entries, structure.positions[0]),
                                structure.says_segments ? std::optional(sizes[0]) : std::nullopt);
  }

  Pattern pattern{
      .layout = structure.storage, .shape = Dims(sizes), .coalesced = structure.coalesced};
  for (const std::int64_t size : dense_shape) pattern.shape.push_back(size);
  if (structure.is_compressed()) {
    const bool by_rows = structure.storage == Storage::csr;
    pattern.offsets = offsets(entries, sizes.end()[by_rows ? -2 : -1]);
    pattern.indices = {indices(entries, structure.positions.end()[by_rows ? -1 : -2])};
  } else if (structure.stacked || sizes.empty()) {
    Shape all;
    for (const Shape& axis : structure.positions) all.insert(all.end(), axis.begin(), axis.end());
    pattern.indices = {indices({std::ssize(sizes), structure.entries}, all)};
  } else {
    for (const Shape& axis : structure.positions) pattern.indices.push_back(indices(entries, axis));
  }
  return pattern;
}

template <class Work>
void Stage::launch(std::size_t workspace, const Work& work) {
  Context context = site_.context_;
  if (!site_.is_cpu()) {
    context.workspace = {output(make_scratch(workspace)).data, workspace};
    Accelerator::Regions regions;
    for (const Held& held : held_) regions.push_back(held.mirror->region());
    site_.accelerator_->confine(regions);
  }
  work(context);
  for (const Held& held : held_) {
    if (held.mirror) held.mirror->fetch();
    if (held.original && !held.array.same_bytes(*held.original)) {
      throw std::logic_error("an input was changed");
    }
    if (!held.original && !held.array.guards_intact()) {
      throw std::logic_error("bytes beside an output or the workspace were written");
    }
  }
  if (!site_.is_cpu()) held_.pop_back();
}

Pattern Stage::prepare(const Pattern& pattern, std::int64_t dim) {
  const PreparedSizes sizes = sparse::prepared_sizes(pattern, dim, *site_.backend_);
  void* first_place = output(make_scratch(sizes.memory + sizes.memory % 2)).data;
  Pattern prepared;
  launch(sizes.workspace, [&](const Context& context) {
    prepared = sparse::prepare(pattern, dim, first_place, sizes.memory, *site_.backend_, context);
  });
  // The groups move, and from then on are an input.
  HostArray groups = held_.back().array;
  held_.pop_back();
  prepared.groups->data = input(std::move(groups)).data;
  return prepared;
}

void Stage::run(const sparse::SparseCall& call) {
  launch(sparse::measure(call, *site_.backend_),
         [&](const Context& context) { sparse::execute(call, *site_.backend_, context); });
}

}  // namespace softlight::test
