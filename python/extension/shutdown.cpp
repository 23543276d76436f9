// Lets the process end while a daemon thread is inside a call.
//
// Once the interpreter is finalising, Python before 3.14 ends any other thread that asks for the
// GIL, by unwinding its stack. Through C++ frames that aborts the process, or drops references
// without the GIL. Such a thread is parked for good instead, as Python 3.14 does.
#include <chrono>
#include <exception>
#include <thread>

#include "bindings.hpp"

namespace softlight::python {
namespace {

namespace nb = nanobind;

/// Calls a Python C function, and parks the thread if it unwinds. These functions throw nothing, so
/// unwinding means that the thread is being ended.
template <class Function, class... Arguments>
auto parked_if_ended(Function* function, Arguments... arguments) {
  struct Guard {
    ~Guard() {
      if (!returned) park_thread();
    }
    bool returned = false;
  } guard;
  if constexpr (std::is_void_v<decltype(function(arguments...))>) {
    function(arguments...);
    guard.returned = true;
  } else {
    const auto result = function(arguments...);
    guard.returned = true;
    return result;
  }
}

std::terminate_handler earlier_handler = nullptr;
std::thread::id finalising_thread;

/// PyTorch's operators, which our calls use, retake the GIL in destructors that may not unwind.
void on_terminate() {
  if (std::this_thread::get_id() != finalising_thread && !std::current_exception()) {
    // The interpreter starts ending threads a moment before Py_IsInitialized turns false.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (Py_IsInitialized() == 0) park_thread();
  }
  earlier_handler();
}

}  // namespace

void park_thread() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

void watch_for_shutdown() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    finalising_thread = std::this_thread::get_id();
    earlier_handler = std::set_terminate(on_terminate);
  }));
}

// The linker sends the extension's calls of these functions, which take the GIL or run Python code,
// through the wrappers. CMakeLists.txt lists them too.
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define SOFTLIGHT_WRAP(Result, name, parameters, ...)                 \
  extern "C" Result __real_##name parameters;                         \
  extern "C" Result __wrap_##name parameters {                        \
    return parked_if_ended(__real_##name __VA_OPT__(, ) __VA_ARGS__); \
  }

SOFTLIGHT_WRAP(void, PyEval_RestoreThread, (PyThreadState * state), state)
SOFTLIGHT_WRAP(PyGILState_STATE, PyGILState_Ensure, ())
SOFTLIGHT_WRAP(PyObject*, PyImport_ImportModule, (const char* name), name)
SOFTLIGHT_WRAP(int, PyObject_IsInstance, (PyObject * value, PyObject* type), value, type)
SOFTLIGHT_WRAP(PyObject*, PyObject_Vectorcall,
               (PyObject * callable, PyObject* const* values, std::size_t count, PyObject* names),
               callable, values, count, names)
SOFTLIGHT_WRAP(PyObject*, PyObject_VectorcallMethod,
               (PyObject * method, PyObject* const* values, std::size_t count, PyObject* names),
               method, values, count, names)
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

}  // namespace softlight::python
