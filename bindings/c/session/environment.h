#pragma once

#include <string>

#include "c/session/devices.h"
#include "ortolan/environment.h"

namespace ortolan::capi {

// What the sessions that ask for the global thread pool get. All sessions use the environment's one pool in any case.
struct OrtThreadingOptions {
  int threads = 0;
};

// As in onnxruntime, a process has at most one. Each CreateEnv adds a reference to it, and the first one's settings
// hold.
//
// The library has no exit handler and no destructor that runs at exit, and it is never unmapped. So every object can be
// released at any time and in any order, and a thread that is still inside Run finds everything as it was.
struct OrtEnv {
  Environment environment;
  OrtThreadingOptions global_pool;
  DeviceList devices;
  int references = 1;
};

}  // namespace ortolan::capi
