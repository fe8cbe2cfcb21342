#pragma once

#include <atomic>
#include <optional>

#include "base/function_ref.h"
#include "interpreter.h"

namespace ortolan::python {

// Any thread may set it to stop the calls that it was given to.
struct StopFlag {
  std::atomic<bool> set = false;
};

// One call from Python into the core, from before its arguments are converted until after its results are. The exit
// hook waits for it, so the interpreter does not shut down under it.
class Crossing {
 public:
  // Unwinds the core once InPython has returned false. The crossing holds the exception itself.
  struct Raised {};

  // Raises SystemExit once another thread is exiting.
  explicit Crossing(const StopFlag* flag);

  // Runs `work` without the GIL. What a signal handler or a custom operator raised meanwhile is raised from here.
  void InCore(FunctionRef<void(StopToken&)> work);

  // The crossing whose work this thread is in.
  static Crossing& Current();
  // From within that work, runs `callback` with the GIL. Returns false if it raised an exception.
  bool InPython(FunctionRef<void()> callback);

 private:
  static bool SignalHandlerRaised(void* crossing);

  void ReleaseGil();
  void TakeGil();
  void ExitIfEvicted() const;

  Host::Visit visit_;
  PyThreadState* thread_ = nullptr;
  std::optional<nb::python_error> raised_;
};

}  // namespace ortolan::python
