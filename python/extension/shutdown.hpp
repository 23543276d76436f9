// Daemon threads at the end of the interpreter.
#pragma once

namespace softlight::python {

/// For a thread that the interpreter is ending. It holds no GIL, and goes with the process.
[[noreturn]] void park_thread();

void watch_for_shutdown();

}  // namespace softlight::python
