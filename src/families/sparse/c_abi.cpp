// The entry points of sparse.h. What C++ types rule out is checked here.
#include "capi/arguments.hpp"
#include "capi/status.hpp"
#include "softlight/sparse.h"
#include "softlight/sparse.hpp"

namespace softlight::c_abi {
namespace {

Pattern to_pattern(const sl_pattern* given, const char* name = "pattern") {
  require(given != nullptr, name);
  const sl_pattern read = read_sized(given, sl_pattern SL_PATTERN_INIT, name, "SL_PATTERN_INIT");
  if (!is_up_to(read.layout, Layout::segment_ids)) {
    refuse(ErrorKind::value, name + std::string(".layout"), read.layout,
           "SL_COO, SL_CSR, SL_CSC, SL_SEGMENT_OFFSETS and SL_SEGMENT_IDS are allowed");
  }
  if (!is_up_to(read.index_arrays, max_rank)) {
    refuse(ErrorKind::value, name + std::string(".index_arrays"), read.index_arrays,
           "0 to " + std::to_string(max_rank) + " are allowed");
  }
  Pattern pattern{.layout = static_cast<Layout>(read.layout),
                  .shape = to_shape(read.rank, read.shape, name),
                  .offsets = optional_view(read.offsets, "offsets"),
                  .coalesced = read.coalesced != 0};
  for (int array = 0; read.indices != nullptr && array < read.index_arrays; ++array) {
    pattern.indices.emplace_back(to_view(read.indices[array], "indices"));
  }
  if (read.segments != nullptr) pattern.segments = *read.segments;
  if (read.groups.data != nullptr || read.groups.size != 0) {
    pattern.groups = Groups{read.groups.data, read.groups.size, read.groups.dim};
  }
  return pattern;
}

SparseOptions to_sparse_options(const sl_sparse_options* given) {
  const sl_sparse_options read = read_sized(given, sl_sparse_options SL_SPARSE_OPTIONS_INIT,
                                            "options", "SL_SPARSE_OPTIONS_INIT");
  if (!is_up_to(read.empty, Empty::nan)) {
    refuse(ErrorKind::value, "empty", read.empty, "SL_EMPTY_ZERO and SL_EMPTY_NAN are allowed");
  }
  SparseOptions options{.scale = read.scale,
                        .temperature = read.temperature,
                        .empty = static_cast<Empty>(read.empty),
                        .dense_grad = read.dense_grad != 0};
  if (read.dim != nullptr) options.dim = *read.dim;
  if (read.grad_pattern != nullptr) {
    options.grad_pattern = to_pattern(read.grad_pattern, "grad_pattern");
  }
  return options;
}

View required_view(const sl_view* view, const char* name) {
  require(view != nullptr, name);
  return to_view(*view, name);
}

Coalesced to_coalesced(const sl_view* indices, const sl_view* values, const sl_view* count) {
  return {required_view(indices, "out_indices"), required_view(values, "out_values"),
          required_view(count, "out_count")};
}

sl_status run_named(sl_operation operation, const sl_pattern* pattern, const sl_view* grad,
                    const sl_view* y, const sl_view* x, const sl_view* out,
                    const sl_sparse_options* options, const sl_context* context) {
  const sl_arrays arrays = {.size = sizeof arrays, .x = x, .y = y, .grad = grad, .out = out};
  return sl_run_sparse(operation, pattern, &arrays, options, context);
}

}  // namespace
}  // namespace softlight::c_abi

namespace c_abi = softlight::c_abi;

sl_status sl_sparse_softmax(const sl_pattern* pattern, const sl_view* x, const sl_view* out,
                            const sl_sparse_options* options, const sl_context* context) {
  return c_abi::run_named(SL_SOFTMAX, pattern, nullptr, nullptr, x, out, options, context);
}

sl_status sl_sparse_log_softmax(const sl_pattern* pattern, const sl_view* x, const sl_view* out,
                                const sl_sparse_options* options, const sl_context* context) {
  return c_abi::run_named(SL_LOG_SOFTMAX, pattern, nullptr, nullptr, x, out, options, context);
}

sl_status sl_sparse_softmax_backward(const sl_pattern* pattern, const sl_view* grad,
                                     const sl_view* y, const sl_view* x, const sl_view* dx,
                                     const sl_sparse_options* options, const sl_context* context) {
  return c_abi::run_named(SL_SOFTMAX_BACKWARD, pattern, grad, y, x, dx, options, context);
}

sl_status sl_sparse_log_softmax_backward(const sl_pattern* pattern, const sl_view* grad,
                                         const sl_view* y, const sl_view* x, const sl_view* dx,
                                         const sl_sparse_options* options,
                                         const sl_context* context) {
  return c_abi::run_named(SL_LOG_SOFTMAX_BACKWARD, pattern, grad, y, x, dx, options, context);
}

sl_status sl_run_sparse(sl_operation operation, const sl_pattern* pattern, const sl_arrays* arrays,
                        const sl_sparse_options* options, const sl_context* context) {
  return c_abi::guarded([&] {
    softlight::run_sparse(c_abi::to_operation(operation), c_abi::to_pattern(pattern),
                          c_abi::to_arrays(arrays), c_abi::to_sparse_options(options),
                          c_abi::to_context(context));
  });
}

sl_status sl_sparse_workspace_size(sl_operation operation, const sl_pattern* pattern,
                                   const sl_arrays* arrays, const sl_sparse_options* options,
                                   const sl_context* context, size_t* size) {
  return c_abi::guarded([&] {
    c_abi::require(size != nullptr, "size");
    *size = softlight::sparse_workspace_size(
        c_abi::to_operation(operation), c_abi::to_pattern(pattern), c_abi::to_arrays(arrays),
        c_abi::to_sparse_options(options), c_abi::to_context(context));
  });
}

sl_status sl_coalesce(const sl_pattern* pattern, const sl_view* values, const sl_view* out_indices,
                      const sl_view* out_values, const sl_view* out_count,
                      const sl_context* context) {
  return c_abi::guarded([&] {
    softlight::coalesce(c_abi::to_pattern(pattern), c_abi::required_view(values, "values"),
                        c_abi::to_coalesced(out_indices, out_values, out_count),
                        c_abi::to_context(context));
  });
}

sl_status sl_coalesce_workspace_size(const sl_pattern* pattern, const sl_view* values,
                                     const sl_view* out_indices, const sl_view* out_values,
                                     const sl_view* out_count, const sl_context* context,
                                     size_t* size) {
  return c_abi::guarded([&] {
    c_abi::require(size != nullptr, "size");
    *size = softlight::coalesce_workspace_size(
        c_abi::to_pattern(pattern), c_abi::required_view(values, "values"),
        c_abi::to_coalesced(out_indices, out_values, out_count), c_abi::to_context(context));
  });
}

sl_status sl_prepare_pattern(sl_pattern* pattern, int64_t dim, void* memory, size_t size,
                             const sl_context* context) {
  return c_abi::guarded([&] {
    const softlight::Pattern given = c_abi::to_pattern(pattern);
    if (pattern->size < offsetof(sl_pattern, groups) + sizeof pattern->groups) {
      c_abi::refuse(softlight::ErrorKind::value, "pattern.size",
                    static_cast<int64_t>(pattern->size), "start from SL_PATTERN_INIT");
    }
    const softlight::Groups groups =
        *softlight::prepare_pattern(given, dim, memory, size, c_abi::to_context(context)).groups;
    pattern->groups = {groups.data, groups.size, groups.dim};
  });
}

sl_status sl_prepared_sizes(const sl_pattern* pattern, int64_t dim, const sl_context* context,
                            size_t* memory, size_t* workspace) {
  return c_abi::guarded([&] {
    c_abi::require(memory != nullptr, "memory");
    c_abi::require(workspace != nullptr, "workspace");
    const softlight::PreparedSizes sizes =
        softlight::prepared_sizes(c_abi::to_pattern(pattern), dim, c_abi::to_context(context));
    *memory = sizes.memory;
    *workspace = sizes.workspace;
  });
}
