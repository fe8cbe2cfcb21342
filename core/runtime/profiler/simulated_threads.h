#pragma once

#include <vector>

#include "base/threads/loop_simulator.h"
#include "ortolan/tools.h"

namespace ortolan {

// Divides each loop as the pool would, but runs its chunks one after another, and times them. SpanOf deals them out.
class SimulatedThreads final : public LoopSimulator {
 public:
  explicit SimulatedThreads(int threads);

  int threads() const override { return threads_; }
  void Run(int64_t count, double cycles_per_item, int team, FunctionRef<void(Chunk)> body) override;

  // Returns the nanoseconds that a step took. Like the loops' times, they leave out any for which the system ran other
  // threads, since one task that was interrupted would seem to hold up all cores.
  int64_t Time(FunctionRef<void()> step);
  std::vector<Profile::Loop>& loops() { return loops_; }

 private:
  int threads_;
  bool in_loop_ = false;
  std::vector<Profile::Loop> loops_;
};

}  // namespace ortolan
