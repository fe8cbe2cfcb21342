#pragma once

#include <napi.h>

#include <memory>

#include "job.h"
#include "session/host.h"

namespace ortolan::node {

// Takes a LoadRequest of lib/native.d.ts, whose buffers it copies, and gives a Loaded.
std::shared_ptr<Job> MakeLoadJob(Host& host, const Napi::Object& request);

}  // namespace ortolan::node
