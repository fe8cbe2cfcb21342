#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <unordered_set>

#include "base/threads/stop_token.h"
#include "session/session.h"

namespace ortolan {

// One instance of a binding: a Python interpreter, or a Node main thread or worker. It holds a reference to the Env,
// and knows its sessions and the calls in progress, so that it can let go of everything before `main` returns.
// Any thread may use it, as may a forked child.
class Host : public std::enable_shared_from_this<Host> {
 public:
  // A load or a run in progress. Whatever the call holds of a session or the Env must go before this does.
  class Visit {
   public:
    // On a retired host, the visit of any thread but the one that retired it starts out stopped.
    Visit(Host& host, const std::atomic<bool>* flag, StopToken::Poll poll);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

    StopToken& stop() { return stop_; }
    // Whether the host has stopped it, being about to exit.
    bool evicted() const { return evicted_; }
    // Set while the call is in its user's code, which cannot be stopped: Retire then waits only a little for it.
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
    Handle(Host& host, std::shared_ptr<const Session> session);
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle();

    // Throws once closed. Runs in progress keep the session until they end.
    std::shared_ptr<const Session> Get() const;
    void Close();

   private:
    friend class Host;

    std::shared_ptr<Host> host_;
    std::shared_ptr<const Session> session_;
  };

  static std::shared_ptr<Host> Create() { return std::shared_ptr<Host>(new Host()); }

  // Acquired at first use. A retired host no longer keeps it alive.
  std::shared_ptr<Env> env();

  // The exit hook: stops and awaits other threads' visits, and drops the host's reference to the Env. Sessions go on
  // working for this thread.
  void Retire();
  // The final hook: closes the sessions that were never collected.
  void CloseSessions();

 private:
  Host() = default;

  // In a forked child, other threads' visits never end, and lie on stacks that new threads may reuse.
  void ForgetVisitsOfParent();

  // os::ProcessMutex() guards these.
  std::shared_ptr<Env> env_;
  std::unordered_set<Handle*> handles_;
  SmallVector<Visit*> visits_;
  std::thread::id retired_by_;
  uint32_t forks_ = 0;
};

}  // namespace ortolan
