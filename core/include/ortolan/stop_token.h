#pragma once

#include <atomic>
#include <cstdint>

namespace ortolan {

// Tells one load or run that it should end. The call then throws an Error with the code kStopped.
class StopToken {
 public:
  // Called about ten times a second, on the thread that made the token. This is how a binding sees Ctrl-C.
  struct Poll {
    bool (*should_stop)(void* argument) = nullptr;
    void* argument = nullptr;
  };

  StopToken() = default;
  // `flag` may be null. Several calls can share one, and setting it stops them all.
  explicit StopToken(const std::atomic<bool>* flag) : flag_(flag) {}
  StopToken(const std::atomic<bool>* flag, Poll poll);

  // Any thread may call these.
  void Request() { requested_.store(true, std::memory_order_relaxed); }
  bool Requested();
  void ThrowIfRequested();

 private:
  void PollIfDue();

  std::atomic<bool> requested_ = false;
  const std::atomic<bool>* flag_ = nullptr;
  Poll poll_;
  const void* polling_thread_ = nullptr;
  int64_t next_poll_ms_ = 0;
};

}  // namespace ortolan
