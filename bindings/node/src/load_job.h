#pragma once

#include <napi.h>

#include <memory>

#include "job.h"
#include "ortolan/host.h"

namespace ortolan::node {

// Takes a LoadRequest of lib/native.d.ts, whose buffers it copies, and gives a Loaded.
std::shared_ptr<Job> MakeLoadJob(Host& host, const Napi::Object& request);

// A list of the NodeAssignment of lib/index.d.ts.
Napi::Value WriteAssignments(Napi::Env env, const InferenceSession& session);

}  // namespace ortolan::node
