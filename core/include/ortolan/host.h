#pragma once

// What a language binding needs in order to shut down cleanly while its users still hold sessions or are inside runs.

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_set>
#include <vector>

#include "ortolan/session.h"

namespace ortolan {

// One instance of a binding, such as a Python interpreter or a Node worker. It holds a reference to the environment
// and knows its sessions and its calls in progress, so that it can release everything before `main` returns. Any
// thread may use it, as may a forked child.
class Host : public std::enable_shared_from_this<Host> {
 public:
  // A load or a run in progress, which passes stop() to the session. Its copies of sessions and of the environment
  // must be destroyed before it is.
  class Visit {
   public:
    // Once the host has retired, a visit starts out stopped, except on the thread that retired it.
    Visit(Host& host, const std::atomic<bool>* flag, StopToken::Poll poll);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

    StopToken& stop() { return stop_; }
    // Whether the host has stopped it because the process is exiting.
    bool evicted() const { return evicted_; }
    // Set while the call is in the user's code, which cannot be stopped. Retire then waits only two seconds for it.
    void set_abandonable(bool abandonable) { abandonable_.store(abandonable, std::memory_order_relaxed); }

   private:
    friend class Host;

    void Evict();

    Host& host_;
    StopToken stop_;
    std::atomic<bool> evicted_ = false;
    std::atomic<bool> abandonable_ = false;
    std::thread::id thread_ = std::this_thread::get_id();
    bool awaited_ = false;
  };

  // What an object of the binding holds in place of a session, so that the host can close it.
  class Handle {
   public:
    Handle(Host& host, InferenceSession session);
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle();

    // Throws once the handle is closed. Runs in progress keep the session until they end.
    InferenceSession Get() const;
    void Close();

   private:
    friend class Host;

    std::shared_ptr<Host> host_;
    std::optional<InferenceSession> session_;
  };

  static std::shared_ptr<Host> Create() { return std::shared_ptr<Host>(new Host()); }

  // Acquired at first use, and kept alive until the host retires.
  Environment environment();

  // For the exit hook: stops other threads' visits, waits for them, and drops the host's reference to the environment.
  // Sessions go on working for this thread.
  void Retire();
  // For the final hook: closes the sessions that were never released.
  void CloseSessions();

  // Services of the system that a binding should share with the core.
  // How many threads the process can keep busy, and how many more bytes it can fill, within its container's limits.
  static int UsableCores();
  static uint64_t AvailableMemory();
  // Starts a thread that receives no signals.
  static std::thread StartThread(void (*body)(void*), void* argument);
  // A lock for brief changes, which a fork never leaves held. Call no session or environment while holding it.
  static std::mutex& ProcessMutex();

 private:
  Host() = default;

  // In a forked child, other threads' visits never end, and lie on stacks that new threads may reuse.
  void ForgetVisitsOfParent();

  // ProcessMutex() guards these.
  std::optional<Environment> environment_;
  std::unordered_set<Handle*> handles_;
  std::vector<Visit*> visits_;
  std::thread::id retired_by_;
  uint32_t forks_ = 0;
};

// The OpenMP runtime of the calling program. Its threads spin for milliseconds after each of the program's own loops,
// on the cores that Ortolan's pool would use. So it is faster to work on those threads than beside them.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* argument, unsigned threads, unsigned flags) = nullptr;  // GOMP_parallel
  int (*thread_number)() = nullptr;  // omp_get_thread_num
};

// While one exists, the runs of this thread use that runtime's threads, unless its functions are null.
class HostThreads {
 public:
  explicit HostThreads(const OpenMp& runtime);
  HostThreads(const HostThreads&) = delete;
  HostThreads& operator=(const HostThreads&) = delete;
  ~HostThreads();

 private:
  OpenMp outer_;
};

}  // namespace ortolan
