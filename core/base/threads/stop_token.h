#pragma once

#include <atomic>
#include <cstdint>

namespace ortolan {

// Tells one call, a load or a run, that it should end.
class StopToken {
 public:
  // Asked about ten times a second, on the thread that made the token: this is how a binding sees Ctrl-C.
  struct Poll {
    bool (*should_stop)(void* argument) = nullptr;
    void* argument = nullptr;
  };

  StopToken() = default;
  // `flag`, which may be null, is one that the caller shares among calls, such as RunOptions.terminate.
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
