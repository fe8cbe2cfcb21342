#pragma once

#include <atomic>

#include "ortolan/function_ref.h"

namespace ortolan {

// The worker threads that all sessions share. They start on first use, sleep soon after the last job, and are replaced
// in a forked child. Any number of threads may submit jobs at once.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 256;

  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Calls work(0) on this thread, while workers call work(1) to work(tasks - 1). A task that no worker has started when
  // work(0) returns is skipped, so `work` must balance the load itself. It must not throw.
  void Run(int tasks, FunctionRef<void(int task)> work);

 private:
  class Workers;

  Workers& CurrentWorkers();

  std::atomic<Workers*> workers_ = nullptr;
};

}  // namespace ortolan
