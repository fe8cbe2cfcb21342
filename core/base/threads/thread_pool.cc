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

// Long enough to cover the serial parts of a run, and the gap before a caller's next run.
constexpr auto kSpinBeforeSleep = std::chrono::microseconds(500);

// Spins, yielding every few microseconds so that other threads lose little on a busy machine.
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
  int tasks;
  std::array<std::atomic<uint64_t>, ThreadPool::kMaxThreads / 64> taken{};

  // Runs one unclaimed task. A worker tries the same one first in every job, so that its data is still in the cache.
  void Join(int thread) {
    for (int attempt = 0; attempt < tasks - 1; ++attempt) {
      const int task = 1 + (thread + attempt) % (tasks - 1);
      const uint64_t bit = uint64_t{1} << (task % 64);
      if ((taken[task / 64].fetch_or(bit, std::memory_order_relaxed) & bit) == 0) return work(task);
    }
  }
};

// A place where a job is published. Its owner clears the job, and then waits until no worker is using the slot.
struct alignas(kAlignment) JobSlot {
  std::atomic<bool> owned = false;
  std::atomic<Job*> job = nullptr;
  std::atomic<int> users = 0;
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
    if (job.tasks - 1 > requested_threads_.load(std::memory_order_relaxed)) Grow(job.tasks - 1);
    JobSlot* slot = Claim();
    if (slot == nullptr) return job.work(0);  // Every slot is taken, so the callers alone keep the cores busy.
    slot->job = &job;
    Announce();
    job.work(0);
    slot->job = nullptr;
    const auto unused = [slot] { return slot->users == 0; };
    while (!unused() && !SpinUntil(unused) && InThisProcess()) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    slot->owned.store(false, std::memory_order_release);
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

  JobSlot* Claim() {
    for (JobSlot& slot : slots_) {
      if (!slot.owned.load(std::memory_order_relaxed) && !slot.owned.exchange(true, std::memory_order_acquire)) {
        return &slot;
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
      for (JobSlot& slot : slots_) {
        if (slot.job == nullptr) continue;
        ++slot.users;
        if (Job* job = slot.job) job->Join(thread);
        --slot.users;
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

  std::array<JobSlot, 16> slots_;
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

// Workers that were inherited through fork are leaked on purpose: their threads are gone, and their lock may be held.
ThreadPool::~ThreadPool() {
  if (const Workers* workers = workers_; workers != nullptr && workers->InThisProcess()) delete workers;
}

ThreadPool::Workers& ThreadPool::CurrentWorkers() {
  Workers* workers = workers_.load(std::memory_order_acquire);
  if (workers != nullptr && workers->InThisProcess()) return *workers;
  auto fresh = std::make_unique<Workers>();
  return workers_.compare_exchange_strong(workers, fresh.get()) ? *fresh.release() : *workers;
}

void ThreadPool::Run(int tasks, FunctionRef<void(int)> work) {
  if (RunOnOpenMp(tasks, work)) return;
  Job job{work, tasks};
  CurrentWorkers().Run(job);
}

}  // namespace ortolan
