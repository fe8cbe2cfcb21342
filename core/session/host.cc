#include "session/host.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {

Host::Visit::Visit(Host& host, const std::atomic<bool>* flag, StopToken::Poll poll) : host_(host), stop_(flag, poll) {
  const std::scoped_lock lock(os::ProcessMutex());
  host_.ForgetVisitsOfParent();
  host_.visits_.push_back(this);
  if (host_.retired_by_ != std::thread::id() && host_.retired_by_ != thread_) Evict();
}

Host::Visit::~Visit() {
  const std::scoped_lock lock(os::ProcessMutex());
  if (auto* found = std::ranges::find(host_.visits_, this); found != host_.visits_.end()) host_.visits_.erase(found);
}

void Host::Visit::Evict() {
  evicted_ = true;
  stop_.Request();
}

Host::Handle::Handle(Host& host, std::shared_ptr<const Session> session)
    : host_(host.shared_from_this()), session_(std::move(session)) {
  const std::scoped_lock lock(os::ProcessMutex());
  host_->handles_.insert(this);
}

Host::Handle::~Handle() {
  const std::scoped_lock lock(os::ProcessMutex());
  host_->handles_.erase(this);
}

std::shared_ptr<const Session> Host::Handle::Get() const {
  const std::scoped_lock lock(os::ProcessMutex());
  if (session_ == nullptr) Fail(ErrorCode::kFail, "the session has been released");
  return session_;
}

void Host::Handle::Close() {
  std::shared_ptr<const Session> closed;  // Declared first, to be destroyed outside the lock.
  const std::scoped_lock lock(os::ProcessMutex());
  closed = std::move(session_);
}

std::shared_ptr<Env> Host::env() {
  std::shared_ptr<Env> env = Env::Acquire();
  const std::scoped_lock lock(os::ProcessMutex());
  if (retired_by_ == std::thread::id()) env_ = env;
  return env;
}

void Host::Retire() {
  std::shared_ptr<Env> released;
  std::unique_lock lock(os::ProcessMutex());
  retired_by_ = std::this_thread::get_id();
  released = std::move(env_);
  ForgetVisitsOfParent();
  // A visit that starts from now on is stopped at once, but threads that keep trying could always have one open.
  for (Visit* visit : visits_) {
    if (visit->thread_ == retired_by_) continue;
    visit->Evict();
    visit->awaited_ = true;
  }
  constexpr int64_t kPatienceMs = 2000;
  const int64_t deadline = os::CoarseMilliseconds() + kPatienceMs;
  const auto worth_waiting_for = [&](const Visit* visit) {
    return visit->awaited_ && (!visit->abandonable_ || os::CoarseMilliseconds() < deadline);
  };
  while (std::ranges::any_of(visits_, worth_waiting_for)) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lock.lock();
  }
}

void Host::CloseSessions() {
  std::vector<std::shared_ptr<const Session>> closed;
  const std::scoped_lock lock(os::ProcessMutex());
  closed.reserve(handles_.size());
  for (Handle* handle : handles_) closed.push_back(std::move(handle->session_));
}

void Host::ForgetVisitsOfParent() {
  if (std::exchange(forks_, os::ForkCount()) != os::ForkCount()) visits_.clear();
}

}  // namespace ortolan
