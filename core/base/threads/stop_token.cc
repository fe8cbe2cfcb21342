#include "ortolan/stop_token.h"

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

const void* ThisThread() {
  thread_local const char kMarker = 0;
  return &kMarker;
}

}  // namespace

StopToken::StopToken(const std::atomic<bool>* flag, Poll poll)
    : flag_(flag), poll_(poll), polling_thread_(ThisThread()) {}

bool StopToken::Requested() {
  if (requested_.load(std::memory_order_relaxed)) return true;
  if (flag_ != nullptr && flag_->load(std::memory_order_relaxed)) Request();
  if (poll_.should_stop != nullptr && polling_thread_ == ThisThread()) PollIfDue();
  return requested_.load(std::memory_order_relaxed);
}

void StopToken::ThrowIfRequested() {
  if (Requested()) Fail(ErrorCode::kStopped, "the call was terminated at the caller's request");
}

void StopToken::PollIfDue() {
  constexpr int64_t kIntervalMs = 100;
  const int64_t now = os::CoarseMilliseconds();
  if (now < next_poll_ms_) return;
  const bool first_look = next_poll_ms_ == 0;
  next_poll_ms_ = now + kIntervalMs;
  if (!first_look && poll_.should_stop(poll_.argument)) Request();
}

}  // namespace ortolan
