#pragma once

#include "base/threads/loop_simulator.h"
#include "ortolan/tools.h"

namespace ortolan {

// Runs each loop's chunks one after another, and times them. It then deals them out as the pool would, to threads that
// each have a clock, and notes when the last would finish.
class SimulatedThreads final : public LoopSimulator {
 public:
  explicit SimulatedThreads(int threads);

  int threads() const override { return threads_; }
  void Run(int64_t count, double cycles_per_item, int team, FunctionRef<void(Chunk)> body) override;

  // Returns the nanoseconds that a step took. Like the loops' times, they leave out any for which the system ran other
  // threads, since one task that was interrupted would seem to hold up all cores.
  int64_t Time(FunctionRef<void()> step);
  const Profile::Loops& loops() const { return loops_; }

 private:
  int threads_;
  bool in_loop_ = false;
  Profile::Loops loops_;
};

}  // namespace ortolan
