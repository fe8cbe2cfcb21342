#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "job.h"

namespace ortolan::node {

// Threads that execute jobs in the order given, started as they are needed. libuv's would not do: process.exit()
// waits for its work, and a few long runs there would hold up all file I/O.
class Runners {
 public:
  // `finished` is called on a runner's thread with the ticket of each job that ends.
  explicit Runners(std::function<void(int64_t ticket)> finished);
  Runners(const Runners&) = delete;
  Runners& operator=(const Runners&) = delete;
  // Waits for the jobs that have begun, and drops the rest.
  ~Runners();

  void Add(int64_t ticket, std::shared_ptr<Job> job);

 private:
  struct Entry {
    int64_t ticket;
    std::shared_ptr<Job> job;
  };

  void StartThread();
  void Serve();
  void Linger() const;

  const std::function<void(int64_t)> finished_;
  const size_t max_threads_;
  std::vector<std::thread> threads_;
  std::atomic<size_t> unfinished_ = 0;
  std::atomic<int64_t> queued_ = 0;  // The queue's size, for lingering threads. It rises only once the lock is free.

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Entry> queue_;
  bool closing_ = false;
};

}  // namespace ortolan::node
