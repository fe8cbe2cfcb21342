#pragma once

// The physical cores that this process may use, and a thread's use of them. posix/ and windows/ each implement it.

#include <cstdint>
#include <vector>

namespace ortolan::os {

struct Core {
  int processor;     // The number of its first hardware thread that this process may use.
  int cache = 0;     // Cores that share their last level of cache have the same number here.
  double speed = 1;  // At vector arithmetic, in any unit. It differs on a hybrid processor.

  bool operator==(const Core&) const = default;
};

// The cores that the CPU affinity allows, of which there is at least one.
std::vector<Core> PhysicalCores();

// Core::processor of the core that this thread is running on, or -1 where the system does not say.
int CurrentCore();

// Moves this thread there if the affinity allows, and leaves the system free to move it again.
void PreferProcessor(int processor);

// A clock that stands still while this thread is not running. On Windows, whose own is too coarse, it does not.
int64_t ThreadNanoseconds();

}  // namespace ortolan::os
