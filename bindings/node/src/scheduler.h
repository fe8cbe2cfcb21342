#pragma once

#include <napi.h>

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "job.h"
#include "runners.h"

namespace ortolan::node {

// Knows the jobs of one JavaScript thread by their tickets, and keeps its event loop alive while there are any.
class Scheduler {
 public:
  // The event loop calls `listener` with the ticket of each job that ends.
  explicit Scheduler(const Napi::Function& listener);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  // Stops every job and waits for the threads.
  ~Scheduler();

  int64_t Submit(std::shared_ptr<Job> job);
  // Forgets a job, which may not have ended.
  std::shared_ptr<Job> Take(int64_t ticket);

 private:
  // The pointer that it carries is a ticket, so there is nothing to free when a worker ends with calls undelivered.
  static void Announce(Napi::Env env, Napi::Function listener, std::nullptr_t* context, void* ticket);
  using Channel = Napi::TypedThreadSafeFunction<std::nullptr_t, void, Announce>;

  Napi::Env env_;
  Channel channel_;  // Node closes it along with the thread.
  std::unordered_map<int64_t, std::shared_ptr<Job>> jobs_;
  int64_t last_ticket_ = 0;
  Runners runners_;
};

}  // namespace ortolan::node
