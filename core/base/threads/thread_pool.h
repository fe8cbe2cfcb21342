#pragma once

#include <atomic>

#include "base/function_ref.h"

namespace ortolan {

// Threads that lend a hand to whoever asks. They start when first needed, sleep soon after the last job, and are
// replaced in a forked child. Any number of threads may ask at once.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 256;

  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Calls work(0) here, and offers work(1) to work(seats - 1) to the pool meanwhile. A seat that no thread has taken
  // when work(0) returns stays empty, so `work` must share out what there is to do by itself. It must not throw.
  void Run(int seats, FunctionRef<void(int seat)> work);

 private:
  class Workers;

  Workers& CurrentWorkers();

  std::atomic<Workers*> workers_ = nullptr;
};

}  // namespace ortolan
