// Catches the library's error by its type. The count of exceptions in flight is right only if the
// program and the library share one C++ runtime.
#include <exception>
#include <iostream>
#include <softlight/softlight.hpp>

namespace sl = softlight;

namespace {

struct ShowCount {
  ~ShowCount() { std::cout << "in flight " << std::uncaught_exceptions() << '\n'; }
};

}  // namespace

int main() {
  const ShowCount at_exit;
  const sl::Dims shape = {2};
  const float x[] = {1, 2};
  float y[2];
  try {
    const ShowCount while_unwinding;
    sl::softmax({x, shape}, {y, shape}, {.dim = 3});
  } catch (const sl::Error& error) {
    std::cout << (error.kind() == sl::ErrorKind::index ? "index error" : error.what()) << '\n';
  }
}
