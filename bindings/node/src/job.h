#pragma once

#include <napi.h>

#include <exception>

#include "ortolan/stop_token.h"

namespace ortolan::node {

// A load or a run. It holds nothing of JavaScript's, so it may end on any thread, and after its worker has.
class Job {
 public:
  virtual ~Job() = default;

  // On a runner's thread.
  void Execute() noexcept {
    try {
      stop_.ThrowIfRequested();
      Compute(stop_);
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  // On JavaScript's thread, after Execute. Throws what the job threw.
  Napi::Value Collect(Napi::Env env) {
    if (error_) std::rethrow_exception(error_);
    return Result(env);
  }

  void Stop() { stop_.Request(); }

 private:
  virtual void Compute(StopToken& stop) = 0;
  virtual Napi::Value Result(Napi::Env env) = 0;

  StopToken stop_;
  std::exception_ptr error_;
};

}  // namespace ortolan::node
