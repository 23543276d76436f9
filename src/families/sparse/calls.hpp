// The sparse calls, each written once over the primitives of a Backend.
#pragma once

#include <functional>

#include "families/sparse/backend.hpp"

namespace softlight::sparse {

/// A checked call, ready for a dry run or a real one.
using SparseCall = std::function<void(Backend& backend, Scratch scratch)>;

/// These throw for any error that shows in the shapes, types or options.
SparseCall softmax_call(Operation operation, const Pattern& pattern, const Arrays& arrays,
                        const SparseOptions& options);
SparseCall coalesce_call(const Pattern& tensor, const ConstView& values, const Coalesced& out);

/// The bytes of workspace that the call needs.
std::size_t measure(const SparseCall& call, Backend& backend);
/// Runs the call, in the context's workspace on a GPU, or on the heap on the CPU.
void execute(const SparseCall& call, Backend& backend, const Context& context);

PreparedSizes prepared_sizes(const Pattern& pattern, std::int64_t dim, Backend& backend);
Pattern prepare(const Pattern& pattern, std::int64_t dim, void* memory, std::size_t size,
                Backend& backend, const Context& context);

/// Whether segments with these keys have to be gathered.
inline bool needs_groups(const Keys& keys) {
  return keys.count > 0 && keys.entries > 0 && !keys.sorted;
}

/// Groups the keys in memory from `scratch`, if they have any entries.
Grouping group_in(Scratch& scratch, const Keys& keys, Backend& backend);

/// Throws unless the caller's memory can hold `needed` bytes of groups.
void check_groups_memory(const char* name, const void* data, std::size_t size, std::size_t needed);

}  // namespace softlight::sparse
