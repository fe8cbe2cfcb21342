#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace ortolan {

// Counts the runs in progress, and divides the cores that they leave among them. Any thread may use it.
class CoreBudget {
 public:
  using Clock = std::chrono::steady_clock;

  // A run that ends beside others keeps its core for the time `grace`. A busy server's callers spend that long between
  // two runs, and a worker that took the core meanwhile would only be pushed off it again.
  CoreBudget(int cores, Clock::duration grace) : cores_(cores), grace_(grace) {}

  // `threads` is the most that the run can use.
  void Enter(int threads) { load_.fetch_add(LoadOf(threads), std::memory_order_relaxed); }
  void Leave(int threads);

  // One core, and a part of the spare ones in proportion to the number that the run could use.
  int ShareOf(int threads);

  // How many workers all runs together may have, when one of them asks for `threads`.
  struct Allowance {
    int workers;
    bool shared;  // Whether there are other runs.
  };
  Allowance AllowanceFor(int threads);

 private:
  // The number of runs in the upper half, and of the workers that they want in the lower.
  using Load = uint64_t;
  static Load LoadOf(int threads) { return Load{1} << 32 | static_cast<uint32_t>(threads - 1); }
  static int RunsIn(Load load) { return static_cast<int>(load >> 32); }

  Load CurrentLoad();

  const int cores_;
  const Clock::duration grace_;
  std::atomic<Load> load_ = 0;
  std::atomic<Load> recent_load_ = 0;  // Counts instead, if it is greater, until `recent_until_`.
  std::atomic<Clock::time_point> recent_until_ = Clock::time_point();
};

}  // namespace ortolan
