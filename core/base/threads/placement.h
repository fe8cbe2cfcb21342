#pragma once

// Which of the machine's cores the threads use.

#include <span>
#include <vector>

#include "base/os/topology.h"

namespace ortolan {

// How many of the cores a computation should use: as many of the fastest as finish soonest when each gets an equal
// share. So a slow core is used only where even a loop with one task for each thread gains by it. Beside 8 fast cores,
// 16 that are 0.4 times as fast are worth using (24 * 0.4 > 8), and 4 are not.
int WorthwhileCores(std::span<const os::Core> cores);

// The hardware threads on which workers should start, for a caller on the core `caller`: fast cores before slow ones,
// and then one cache after another, from the caller's. It is empty where all cores are alike and share one cache.
std::vector<int> WorkerPlaces(std::vector<os::Core> cores, int caller);

// The threads that a session takes by default: the worthwhile cores, within the cgroup's quota.
int DefaultThreads();

}  // namespace ortolan
