#pragma once

#include <memory>

#include "job.h"
#include "ortolan/session.h"
#include "pace.h"

namespace ortolan::node {

struct PendingRun {
  InferenceSession session;
  std::shared_ptr<Pace> pace;
  RunRequest request;
};

// Its result is the list of outputs.
std::shared_ptr<Job> MakeRunJob(PendingRun run);

// Gives the outputs at once, if the session's runs have been quick. Gives nothing if this one fails, or takes long.
Napi::Value RunIfQuick(Napi::Env env, const PendingRun& run);

}  // namespace ortolan::node
