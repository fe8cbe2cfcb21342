#pragma once

// The worker threads that all sessions share, and the budget of cores that they share with the callers.
//
// Each worker watches a mailbox of its own. A loop reserves idle workers as a Team, posts its job to those alone, and
// hands them back, so its cost depends on the size of the team and not of the pool. Workers start on first use, sleep
// soon after their last job, and are replaced in a forked child.
//
// Every run in progress is a Caller, which occupies a core. With 8 cores, only the first 8 - callers workers can be
// reserved, and each caller's loops ask for its share of those:
//
//     1 caller     A a a a a a a a        A, B, ...: the callers
//     2 callers    A a a a B b b b        a, b, ...: the workers in their teams
//     8 or more    A B C D E F G H
//
// No caller ever waits for another, or for a worker that has not started its job.

#include <array>
#include <atomic>
#include <cstdint>

#include "ortolan/function_ref.h"

namespace ortolan {

class ThreadPool {
  class Workers;

 public:
  static constexpr int kMaxThreads = 256;

  // `cores` is the budget, and 0 stands for DefaultThreads(). Without workers, as on a platform that has no threads,
  // callers do all the work.
  explicit ThreadPool(int cores = 0, int most_workers = kMaxThreads - 1) : cores_(cores), most_workers_(most_workers) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Counts a run against the budget, for as long as it exists. The run may use up to `threads`.
  class Caller {
   public:
    Caller(ThreadPool& pool, int threads);
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller();

   private:
    Workers& workers_;
    int threads_;
  };

  // How many of its `threads` a caller should use now. One that is alone gets them all, even beyond the budget.
  int ShareOf(int threads);

  // This thread and the workers that it has reserved for one loop, which may be fewer than it wanted.
  class Team {
   public:
    Team(ThreadPool& pool, int threads);
    Team(const Team&) = delete;
    Team& operator=(const Team&) = delete;
    ~Team();

    int size() const { return size_; }

    // Calls work(0) on this thread, while the others call work(1) to work(size() - 1). A call that has not started when
    // work(0) returns is skipped, so `work` must balance the load itself. It must not throw.
    void Run(FunctionRef<void(int thread)> work);

   private:
    friend class Workers;

    Workers* workers_ = nullptr;  // Null on the host's OpenMP threads.
    int size_ = 1;
    std::array<uint64_t, kMaxThreads / 64> reserved_{};  // A bit for each worker.
    std::array<uint8_t, kMaxThreads> members_;           // The worker that is each thread, from 1 on.
    std::atomic<int> next_to_wake_ = 1;                  // A place in `members_`.
  };

 private:
  Workers& CurrentWorkers();

  int cores_, most_workers_;
  std::atomic<Workers*> workers_ = nullptr;
};

}  // namespace ortolan
