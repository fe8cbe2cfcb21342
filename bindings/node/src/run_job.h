#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "job.h"
#include "pace.h"
#include "session/session.h"

namespace ortolan::node {

struct RunRequest {
  std::shared_ptr<const Session> session;
  std::shared_ptr<Pace> pace;
  std::vector<Value> inputs;
  std::vector<int64_t> fetches;  // Positions among the session's outputs.
  bool profiled;
};

// Gives a Ran of lib/native.d.ts.
std::shared_ptr<Job> MakeRunJob(RunRequest request);

// Gives a Ran at once, if the session's pace promises a quick run. Gives nothing if that run then fails, or drags on.
Napi::Value RunIfQuick(Napi::Env env, const RunRequest& request);

}  // namespace ortolan::node
