#include "crossing.h"

#include <exception>
#include <utility>

#include "text.h"

namespace ortolan::python {
namespace {

thread_local Crossing* current = nullptr;

}  // namespace

Crossing::Crossing(const StopFlag* flag)
    : visit_(TheHost(), flag == nullptr ? nullptr : &flag->set, {SignalHandlerRaised, this}) {
  visit_.set_abandonable(true);
  ExitIfEvicted();
}

void Crossing::InCore(FunctionRef<void(StopToken&)> work) {
  std::exception_ptr failure;
  Crossing* const outer = std::exchange(current, this);
  ReleaseGil();
  try {
    visit_.stop().ThrowIfRequested();
    work(visit_.stop());
  } catch (...) {
    failure = std::current_exception();
  }
  TakeGil();
  current = outer;
  if (raised_) throw nb::python_error(*std::move(raised_));
  if (failure == nullptr) return;
  ExitIfEvicted();
  try {
    std::rethrow_exception(failure);
  } catch (const ProviderError&) {
    if (provider_failure_) throw nb::python_error(*std::move(provider_failure_));
    throw;
  }
}

void Crossing::CallPython(FunctionRef<void()> callback) {
  if (current == nullptr)
    throw Error(ErrorCode::kFail, "internal error: Python code must run on the thread that called");
  if (!current->InPython(callback)) throw Raised();
}

void Crossing::CallProvider(FunctionRef<void()> callback) {
  CallPython([&] {
    try {
      callback();
    } catch (nb::python_error& error) {
      if (!error.matches(ProviderFailure())) throw;
      const std::string message = ToText(nb::str(error.value()));
      current->provider_failure_.emplace(std::move(error));
      throw ProviderError(message);
    }
  });
}

bool Crossing::InPython(FunctionRef<void()> callback) {
  if (raised_) return false;
  TakeGil();
  try {
    callback();
  } catch (nb::python_error& error) {
    raised_.emplace(std::move(error));
  } catch (...) {
    ReleaseGil();
    throw;
  }
  ReleaseGil();
  return !raised_;
}

bool Crossing::SignalHandlerRaised(void* crossing) {
  const auto run_handlers = [] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return OnMainThread() && !static_cast<Crossing*>(crossing)->InPython(run_handlers);
}

void Crossing::ReleaseGil() {
  visit_.set_abandonable(false);
  thread_ = PyEval_SaveThread();
}

void Crossing::TakeGil() {
  visit_.set_abandonable(true);
  ParkIfEnded([this] { PyEval_RestoreThread(thread_); });
}

// SystemExit is the one exception that ends a thread without a traceback.
void Crossing::ExitIfEvicted() const {
  if (!visit_.evicted()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

}  // namespace ortolan::python
