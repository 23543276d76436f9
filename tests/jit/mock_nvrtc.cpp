// A libnvrtc of release MOCK_MAJOR.MOCK_MINOR. Its "cubin" is text: the release, options and
// source. It fails on a source with #error, and runs out of memory on one with #exhaust.
#include <algorithm>
#include <array>
#include <atomic>
#include <string>

namespace {

#if MOCK_MAJOR < 13
constexpr std::array archs = {70, 75, 80, 86, 89, 90};
#else
constexpr std::array archs = {75, 80, 86, 87, 89, 90, 100, 101, 120};
#endif
int minor_release = MOCK_MINOR;
std::atomic<int> compiles;

std::string& text_of(void* program) { return *static_cast<std::string*>(program); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int mock_compiles() { return compiles; }
void mock_set_minor(int minor) { minor_release = minor; }

int nvrtcVersion(int* major, int* minor) {
  *major = MOCK_MAJOR;
  *minor = minor_release;
  return 0;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = archs.size();
  return 0;
}

int nvrtcGetSupportedArchs(int* list) {
  std::copy(archs.begin(), archs.end(), list);
  return 0;
}

int nvrtcCreateProgram(void** program, const char* source, const char*, int, const char* const*,
                       const char* const*) {
  *program = new std::string(source);
  return 0;
}

int nvrtcDestroyProgram(void** program) {
  delete &text_of(*program);
  return 0;
}

int nvrtcCompileProgram(void* program, int count, const char* const* options) {
  std::string head = "mock " + std::to_string(MOCK_MAJOR);
  for (int index = 0; index < count; ++index) head.append(" ").append(options[index]);
  text_of(program) = head + "\n" + text_of(program);
  ++compiles;
  if (text_of(program).find("#exhaust") != std::string::npos) return 1;
  return text_of(program).find("#error") == std::string::npos ? 0 : 6;
}

int nvrtcGetProgramLogSize(void*, std::size_t* size) {
  *size = 1;
  return 0;
}

int nvrtcGetProgramLog(void*, char* log) {
  *log = '\0';
  return 0;
}

int nvrtcGetCUBINSize(void* program, std::size_t* size) {
  *size = text_of(program).size();
  return 0;
}

int nvrtcGetCUBIN(void* program, char* cubin) {
  text_of(program).copy(cubin, std::string::npos);
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
