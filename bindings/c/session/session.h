#pragma once

#include <memory>
#include <vector>

#include "c/session/job_queue.h"
#include "ortolan/session.h"

namespace ortolan::capi {

struct OrtSession {
  explicit OrtSession(InferenceSession loaded);

  const InferenceSession session;
  // The C API lists these two kinds of input apart.
  std::vector<PortInfo> inputs, overridable_initializers;
  const std::shared_ptr<JobQueue> background = std::make_shared<JobQueue>();
};

}  // namespace ortolan::capi
