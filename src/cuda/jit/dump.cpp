#include "cuda/jit/dump.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "cuda/jit/missing.hpp"

namespace softlight::cuda::jit {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_path(const std::string& path, const std::error_code& error) {
  throw Missing("cannot write to " + path + ": " + error.message(),
                "Set SOFTLIGHT_DUMP_DIR to a folder that you can write to, or unset it");
}

std::error_code last_error() { return {errno, std::generic_category()}; }

}  // namespace

void prepare_dump_folder(const std::string& folder) {
  // NVRTC refuses other characters, or garbles them in the line information.
  const auto is_plain = [](char letter) {
    return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
  };
  if (!std::ranges::all_of(folder, is_plain)) {
    throw Error(
        ErrorKind::value,
        "SOFTLIGHT_DUMP_DIR must have an absolute path of printable ASCII, with no \" or \\");
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error = last_error();
  if (error) refuse_path(folder, error);
}

void dump_file(const std::string& path, std::string_view bytes) {
  static std::atomic<unsigned> drafts;
  prepare_dump_folder(fs::path(path).parent_path());
  const std::string draft = path + "." + std::to_string(getpid()) + "." + std::to_string(drafts++);
  std::ofstream file(draft, std::ios::binary);
  file << bytes;
  file.close();
  if (file && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const std::error_code error = last_error();
  unlink(draft.c_str());
  refuse_path(path, error);
}

std::string dump_source(const std::string& path, std::string_view text) {
  dump_file(path, text);
  return ("#line 1 \"" + path + "\"\n").append(text);
}

}  // namespace softlight::cuda::jit
