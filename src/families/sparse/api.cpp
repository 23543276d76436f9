// The entry points of sparse.hpp: they check a call, and run it on the back end of its device.
#include "core/checks.hpp"
#include "families/sparse/calls.hpp"

namespace softlight {
namespace {

std::unique_ptr<sparse::Backend> backend_for(const Context& context) {
  check_context(context);
  return on_gpu(context) ? sparse::cuda_backend(context) : sparse::cpu_backend(context);
}

void run_call(const sparse::SparseCall& call, const Context& context) {
  sparse::execute(call, *backend_for(context), context);
}

std::size_t workspace_of(const sparse::SparseCall& call, const Context& context) {
  const std::size_t size = sparse::measure(call, *backend_for(context));
  return on_gpu(context) ? size : 0;
}

}  // namespace

void run_sparse(Operation operation, const Pattern& pattern, const Arrays& arrays,
                const SparseOptions& options, const Context& context) {
  run_call(sparse::softmax_call(operation, pattern, arrays, options), context);
}

std::size_t sparse_workspace_size(Operation operation, const Pattern& pattern, const Arrays& arrays,
                                  const SparseOptions& options, const Context& context) {
  return workspace_of(sparse::softmax_call(operation, pattern, arrays, options), context);
}

void coalesce(const Pattern& pattern, const ConstView& values, const Coalesced& out,
              const Context& context) {
  run_call(sparse::coalesce_call(pattern, values, out), context);
}

std::size_t coalesce_workspace_size(const Pattern& pattern, const ConstView& values,
                                    const Coalesced& out, const Context& context) {
  return workspace_of(sparse::coalesce_call(pattern, values, out), context);
}

Pattern prepare_pattern(const Pattern& pattern, std::int64_t dim, void* memory, std::size_t size,
                        const Context& context) {
  return sparse::prepare(pattern, dim, memory, size, *backend_for(context), context);
}

PreparedSizes prepared_sizes(const Pattern& pattern, std::int64_t dim, const Context& context) {
  PreparedSizes sizes = sparse::prepared_sizes(pattern, dim, *backend_for(context));
  if (!on_gpu(context)) sizes.workspace = 0;
  return sizes;
}

}  // namespace softlight
