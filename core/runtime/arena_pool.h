#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/memory/object_pool.h"
#include "runtime/arena.h"

namespace ortolan {

// The arenas of all sessions, one for each run that is under way. Those that a burst of concurrent runs has left are
// freed once they have been idle for a few hundred runs, or for a second or two. The last one stays, and follows what
// runs need. Any thread may use the pool, and so may the child of a fork.
class ArenaPool {
  struct Item;

 public:
  // Lends an arena for the length of a run.
  class Loan {
   public:
    explicit Loan(ArenaPool& pool);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    Arena& arena() const;

   private:
    ArenaPool& pool_;
    std::unique_ptr<Item> item_;
  };

  ArenaPool();
  ArenaPool(const ArenaPool&) = delete;
  ArenaPool& operator=(const ArenaPool&) = delete;
  ~ArenaPool();

  // Frees all arenas that are not lent, and gives the most memory that a recent run has needed of any.
  size_t Clear() noexcept;

 private:
  class Timer;

  // Frees the idle arenas that have not been lent since the last sweep, but for the first `spared`.
  void Sweep(int spared) noexcept;
  void StartTimer() noexcept;

  std::atomic<int> count_ = 0;  // Of the arenas, lent or idle.
  std::atomic<size_t> sweeps_ = 0;
  ObjectPool<Item> idle_;
  // 1 + os::ForkCount() while the timer's thread runs, so that a forked child sees that it has none.
  std::atomic<uint32_t> timing_ = 0;
  std::unique_ptr<Timer> timer_;
};

}  // namespace ortolan
