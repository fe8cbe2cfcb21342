#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "job.h"
#include "session/session.h"

namespace ortolan::node {

struct RunRequest {
  std::shared_ptr<const Session> session;
  std::vector<Value> inputs;
  std::vector<int64_t> fetches;  // Positions among the session's outputs.
  bool profiled;
};

// Gives a Ran of lib/native.d.ts.
std::shared_ptr<Job> MakeRunJob(RunRequest request);

}  // namespace ortolan::node
