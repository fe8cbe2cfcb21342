#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ortolan/function_ref.h"
#include "ortolan/session.h"

namespace ortolan {

// A session's load and runs as events in Chrome's trace format, with the names and fields that onnxruntime gives them.
// Any thread may use it.
class Trace {
 public:
  virtual ~Trace() = default;

  // In nanoseconds since 1970.
  virtual int64_t start_time_ns() const = 0;
  // Adds an event for a load that began when the trace did, and has just ended.
  virtual void AddLoad() = 0;
  // Calls `run` with a request that has a profile. If that succeeds, adds an event for the run and for each step.
  virtual std::vector<Array> AddRun(RunRequest& request, FunctionRef<std::vector<Array>(RunRequest&)> run) = 0;
  // Writes a new file, and returns its path.
  virtual std::string Write() = 0;
};

std::shared_ptr<Trace> StartTrace(const std::string& prefix);

}  // namespace ortolan
