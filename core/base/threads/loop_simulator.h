#pragma once

#include <cstdint>

#include "base/threads/context.h"

namespace ortolan {

// Stands in for the thread pool, in order to estimate a run on more cores than the machine has.
class LoopSimulator {
 public:
  virtual int threads() const = 0;
  // Runs a loop that is worth `team` threads, which is at least two, on this thread.
  virtual void Run(int64_t count, double cycles_per_item, int team, FunctionRef<void(Chunk)> body) = 0;

 protected:
  ~LoopSimulator() = default;
};

}  // namespace ortolan
