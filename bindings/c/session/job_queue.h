#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace ortolan::capi {

// Runs jobs in the background, on at most one thread for each processor. A thread ends when it finds no job waiting, so
// there is none to join, and a job may destroy the owner of its own queue.
class JobQueue : public std::enable_shared_from_this<JobQueue> {
 public:
  // The job must not throw. If this throws, the job never runs.
  void Add(std::function<void()> job);

 private:
  void Work();

  std::mutex mutex_;
  std::deque<std::function<void()>> jobs_;
  unsigned threads_ = 0;
};

}  // namespace ortolan::capi
