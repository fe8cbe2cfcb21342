#include "runners.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "ortolan/error.h"
#include "ortolan/host.h"

namespace ortolan::node {
namespace {

// Even on one core, a short run should not have to wait for a long one.
constexpr int kLeastThreadLimit = 4;

// Long enough for a caller that awaits runs in a loop to start the next, which then needs no thread woken.
constexpr auto kLingering = std::chrono::microseconds(100);

}  // namespace

Runners::Runners(std::function<void(int64_t)> finished)
    : finished_(std::move(finished)), max_threads_(std::max(kLeastThreadLimit, Host::UsableCores())) {
  threads_.reserve(max_threads_);
}

Runners::~Runners() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Runners::Add(int64_t ticket, std::shared_ptr<Job> job) {
  if (unfinished_ >= threads_.size() && threads_.size() < max_threads_) StartThread();
  {
    const std::scoped_lock lock(mutex_);
    queue_.push_back({ticket, std::move(job)});
    ++unfinished_;
  }
  ++queued_;
  wake_.notify_one();
}

void Runners::StartThread() {
  try {
    threads_.push_back(Host::StartThread([](void* self) { static_cast<Runners*>(self)->Serve(); }, this));
  } catch (const std::system_error& error) {
    if (threads_.empty()) throw Error(ErrorCode::kFail, std::string("cannot start a thread: ") + error.what());
  }
}

void Runners::Serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return closing_ || !queue_.empty(); });
    if (closing_) return;
    auto [ticket, job] = std::move(queue_.front());
    queue_.pop_front();
    --queued_;
    lock.unlock();

    job->Execute();
    job.reset();
    --unfinished_;
    finished_(ticket);
    Linger();
  }
}

void Runners::Linger() const {
  const auto deadline = std::chrono::steady_clock::now() + kLingering;
  while (queued_ <= 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

}  // namespace ortolan::node
