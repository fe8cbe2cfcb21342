#pragma once

#include <atomic>
#include <optional>

#include "interpreter.h"

namespace ortolan::python {

// Any thread may set it to stop the calls that it was given to.
struct StopFlag {
  std::atomic<bool> set = false;
};

// One call from Python into the core, from before its arguments are converted until after its results are. The exit
// hook waits for it, so the interpreter does not shut down during the call.
class Crossing {
 public:
  // Raises SystemExit once another thread is exiting.
  explicit Crossing(const StopFlag* flag);

  // Runs `work` without the GIL. What a signal handler or a custom operator raised meanwhile is raised from here.
  void InCore(FunctionRef<void(StopToken&)> work);

  // From within that work, runs `callback` with the GIL. An exception that it raises unwinds the core, and InCore
  // raises it again.
  static void CallPython(FunctionRef<void()> callback);
  // The same, except that the core sees an EPFail as a ProviderError, after which it may fall back to the CPU.
  static void CallProvider(FunctionRef<void()> callback);

 private:
  // Unwinds the core. The crossing holds Python's exception.
  struct Raised {};

  // Returns false if `callback` raised an exception.
  bool InPython(FunctionRef<void()> callback);
  static bool SignalHandlerRaised(void* crossing);

  void ReleaseGil();
  void TakeGil();
  void ExitIfEvicted() const;

  Host::Visit visit_;
  PyThreadState* thread_ = nullptr;
  std::optional<nb::python_error> raised_, provider_failure_;
};

}  // namespace ortolan::python
