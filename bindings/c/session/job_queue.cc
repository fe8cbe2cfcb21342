#include "c/session/job_queue.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace ortolan::capi {

void JobQueue::Add(std::function<void()> job) {
  static const unsigned kMostThreads = std::max(std::thread::hardware_concurrency(), 1U);
  const std::scoped_lock lock(mutex_);
  if (threads_ < kMostThreads) {
    std::thread([self = shared_from_this()] { self->Work(); }).detach();
    ++threads_;
  }
  jobs_.push_back(std::move(job));
}

void JobQueue::Work() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (jobs_.empty()) {
      --threads_;
      return;
    }
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace ortolan::capi
