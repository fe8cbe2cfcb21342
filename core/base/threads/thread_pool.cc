#include "base/threads/thread_pool.h"

#include <array>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/cpu/cpu.h"
#include "base/memory/allocator.h"
#include "base/os/os.h"
#include "base/threads/host_threads.h"

namespace ortolan {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the serial stretches of a run and the gap to a caller's next one.
constexpr auto kSpinBeforeSleep = std::chrono::microseconds(500);

// Spins, offering the core to others every few microseconds so that a crowded machine loses little.
bool SpinUntil(FunctionRef<bool()> done) {
  const auto deadline = Clock::now() + kSpinBeforeSleep;
  do {
    for (int spin = 0; spin < 128; ++spin) {
      if (done()) return true;
      Relax();
    }
    std::this_thread::yield();
  } while (Clock::now() < deadline);
  return false;
}

struct Job {
  FunctionRef<void(int)> work;
  int seats;
  std::array<std::atomic<uint64_t>, ThreadPool::kMaxThreads / 64> taken{};

  // A thread prefers the same seat every time, so that it meets the data that it left in its cache.
  void Join(int thread) {
    for (int attempt = 0; attempt < seats - 1; ++attempt) {
      const int seat = 1 + (thread + attempt) % (seats - 1);
      const uint64_t bit = uint64_t{1} << (seat % 64);
      if ((taken[seat / 64].fetch_or(bit, std::memory_order_relaxed) & bit) == 0) return work(seat);
    }
  }
};

// Where a job is on offer. Its owner withdraws it and then waits for the visitors to leave.
struct alignas(kAlignment) Post {
  std::atomic<bool> owned = false;
  std::atomic<Job*> job = nullptr;
  std::atomic<int> visitors = 0;
};

}  // namespace

// The threads of one process.
class ThreadPool::Workers {
 public:
  ~Workers() {
    closing_ = true;
    Announce();
    for (std::thread& thread : threads_) thread.join();
  }

  bool InThisProcess() const { return fork_count_ == os::ForkCount(); }

  void Run(Job& job) {
    if (job.seats - 1 > requested_threads_.load(std::memory_order_relaxed)) Grow(job.seats - 1);
    Post* post = Claim();
    if (post == nullptr) return job.work(0);  // So many callers keep every core busy without help.
    post->job = &job;
    Announce();
    job.work(0);
    post->job = nullptr;
    const auto deserted = [post] { return post->visitors == 0; };
    while (!deserted() && !SpinUntil(deserted) && InThisProcess()) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    post->owned.store(false, std::memory_order_release);
  }

 private:
  void Grow(int count) {
    const std::scoped_lock lock(mutex_);
    if (count <= requested_threads_) return;
    requested_threads_ = count;
    threads_.reserve(count);
    try {
      while (std::ssize(threads_) < count) {
        threads_.push_back(os::StartThread([](void* workers) { static_cast<Workers*>(workers)->Serve(); }, this));
      }
    } catch (const std::system_error&) {
      return;  // The system allows no more threads, and callers do the work themselves.
    }
  }

  Post* Claim() {
    for (Post& post : posts_) {
      if (!post.owned.load(std::memory_order_relaxed) && !post.owned.exchange(true, std::memory_order_acquire)) {
        return &post;
      }
    }
    return nullptr;
  }

  void Announce() {
    ++announcements_;
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }

  void Serve() {
    const int thread = started_threads_++;
    for (uint64_t seen = announcements_; !closing_; seen = AwaitAnnouncement(seen)) {
      for (Post& post : posts_) {
        if (post.job == nullptr) continue;
        ++post.visitors;
        if (Job* job = post.job) job->Join(thread);
        --post.visitors;
      }
    }
  }

  uint64_t AwaitAnnouncement(uint64_t seen) {
    const auto announced = [&] { return announcements_ != seen; };
    if (!SpinUntil(announced)) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, announced);
      --sleepers_;
    }
    return announcements_;
  }

  std::array<Post, 16> posts_;
  alignas(kAlignment) std::atomic<uint64_t> announcements_ = 0;
  alignas(kAlignment) std::atomic<int> sleepers_ = 0;
  std::atomic<int> requested_threads_ = 0;
  std::atomic<int> started_threads_ = 0;
  std::atomic<bool> closing_ = false;
  const uint32_t fork_count_ = os::ForkCount();
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
};

// A workers inherited through fork is abandoned, never destroyed: its threads are gone and its lock may be held.
ThreadPool::~ThreadPool() {
  if (const Workers* workers = workers_; workers != nullptr && workers->InThisProcess()) delete workers;
}

ThreadPool::Workers& ThreadPool::CurrentWorkers() {
  Workers* workers = workers_.load(std::memory_order_acquire);
  if (workers != nullptr && workers->InThisProcess()) return *workers;
  auto fresh = std::make_unique<Workers>();
  return workers_.compare_exchange_strong(workers, fresh.get()) ? *fresh.release() : *workers;
}

void ThreadPool::Run(int seats, FunctionRef<void(int)> work) {
  if (RunOnOpenMp(seats, work)) return;
  Job job{work, seats};
  CurrentWorkers().Run(job);
}

}  // namespace ortolan
