// Writes the files in SOFTLIGHT_DUMP_DIR, for profilers and debuggers. They are never read back.
#pragma once

#include <string>
#include <string_view>

namespace softlight::cuda::jit {

/// Creates the folder. Throws if it cannot be written to, or the compiler cannot spell its path.
void prepare_dump_folder(const std::string& folder);

/// Writes a file whole or not at all, since other processes may write the same one. Throws Missing
/// if it cannot.
void dump_file(const std::string& path, std::string_view bytes);

/// Writes a source file, and returns its text under a `#line` that names that file. The compiler
/// then puts this path in the line information, though it gets the text from memory.
std::string dump_source(const std::string& path, std::string_view text);

}  // namespace softlight::cuda::jit
