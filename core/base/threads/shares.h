#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/threads/context.h"
#include "base/threads/thread_pool.h"

namespace ortolan {

// Distributes the items of one loop by work stealing. A thread takes chunks from the front of its own share, and then
// from the back of the next share that has any left. So each thread works on adjacent items, much the same ones in
// consecutive loops, and one that is slow or late loses the rest of its share to the others.
//
// A bit for each share says whether it has chunks left. Whoever takes the last one clears it, so a thread learns from
// one word that the loop is over, and does not visit every share.
class Shares {
 public:
  Shares(int64_t count, double cycles_per_item, int threads);

  // One thread's place in the loop.
  struct Cursor {
    int thread;
    int64_t taken = 0;  // Chunks of its own share, or -1 once that has none left.
  };

  // Returns an empty chunk once all have been taken. Threads may call it at once, each with its own cursor.
  Chunk Take(Cursor& cursor);

  // The items in a chunk of a loop that one thread runs.
  static int64_t SerialChunk(double cycles_per_item);

 private:
  struct alignas(kAlignment) Share {
    int64_t begin, end;
    int64_t unclaimed, unstolen;  // In chunks.
  };

  // Claims one of a share's chunks, and returns how many that leaves. It is negative if there was none.
  int64_t Claim(int share);
  // The first share after this one, going round, that may have chunks left; or -1.
  int NextOpen(int share) const;

  int threads_;
  int64_t chunk_size_;
  alignas(kAlignment) std::array<std::atomic<uint64_t>, ThreadPool::kMaxThreads / 64> open_{};
  Share shares_[ThreadPool::kMaxThreads];
};

}  // namespace ortolan
