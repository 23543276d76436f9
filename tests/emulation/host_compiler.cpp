#include "emulation/host_compiler.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

#include "cuda/jit/headers.hpp"

namespace softlight::emulation {
namespace {

namespace fs = std::filesystem;

const char* const flags =
    " -std=c++20 -Og -ffp-contract=off -fPIC -fvisibility=hidden"
    " -fno-exceptions -pipe -Wall -Wextra -Werror";

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string digest(const std::string& text) {
  return std::to_string(std::hash<std::string>{}(text));
}
std::string quoted(const fs::path& path) { return " '" + path.string() + "'"; }

/// A name beside `path` that no other thread or process uses.
fs::path private_name(const fs::path& path) {
  return path.string() + "." + std::to_string(gettid());
}

void write_file(const fs::path& path, const std::string& text) {
  if (fs::exists(path)) return;
  fs::create_directories(path.parent_path());
  std::ofstream(private_name(path)) << text;
  fs::rename(private_name(path), path);
}

/// A folder with the headers that the library embeds, but with the host twin of ptx.cuh.
fs::path lay_out_headers() {
  const fs::path own = SOFTLIGHT_EMULATION_SOURCES;
  const std::string twin = read_file(own / "twin/cuda/device/ptx.cuh");
  const std::string machine = read_file(own / "machine.hpp");
  fs::path root = fs::path(SOFTLIGHT_EMULATION_CACHE) /
                  digest(cuda::jit::embedded_headers_digest() + twin + machine + flags);
  write_file(root / "cuda/device/ptx.cuh", twin);
  write_file(root / "emulation/machine.hpp", machine);
  for (const auto& [path, text] : cuda::jit::embedded_headers()) write_file(root / path, text);
  return root;
}

/// `kind` is the language, with any flags that go with it.
void compile(const std::string& text, const fs::path& root, const char* kind,
             const fs::path& made) {
  if (fs::exists(made)) return;
  const fs::path source = made.string() + ".txt";
  const fs::path output = private_name(made);
  write_file(source, text);
  const std::string command = quoted(SOFTLIGHT_HOST_COMPILER) + flags + " -I" + quoted(root) +
                              " -x " + kind + quoted(source) + " -o" + quoted(output);
  if (std::system(command.c_str()) != 0)
    throw std::runtime_error("the host compiler refused:\n" + text);
  fs::rename(output, made);
}

/// A kernel starts with an #include, for which GCC takes a precompiled header that lies beside it.
void precompile_header(const std::string& kernel, const fs::path& root) {
  const std::string line = kernel.substr(0, kernel.find('\n') + 1);
  const std::size_t start = line.find('"') + 1;
  if (!line.starts_with("#include \"")) return;
  compile(line, root, "c++-header", root / (line.substr(start, line.rfind('"') - start) + ".gch"));
}

}  // namespace

Entry& compile_for_host(const cuda::KernelSource& source) {
  static const fs::path root = lay_out_headers();
  const fs::path library = root / (digest(source.text) + ".so");
  precompile_header(source.text, root);
  compile(source.text, root, "c++ -shared", library);
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle == nullptr ? nullptr : dlsym(handle, source.name.c_str());
  if (entry == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<Entry*>(entry);
}

}  // namespace softlight::emulation
