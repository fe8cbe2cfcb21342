#pragma once

// Parallel loops on the OpenMP threads of the calling program. See HostThreads in ortolan/host.h.

#include "ortolan/function_ref.h"

namespace ortolan {

struct OpenMp;

// Sets the runtime for this thread's loops, and returns the one before.
OpenMp ExchangeOpenMp(const OpenMp& runtime);

// Whether this thread has such a runtime.
bool HasOpenMp();

// As ThreadPool::Team::Run.
void RunOnOpenMp(int tasks, FunctionRef<void(int task)> work);

}  // namespace ortolan
