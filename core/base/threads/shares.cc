#include "base/threads/shares.h"

#include <algorithm>
#include <bit>

#include "base/threads/costs.h"

namespace ortolan {
namespace {

// Threads check for a stop between chunks, so this keeps a stop prompt.
constexpr double kMostCyclesPerChunk = 4'000'000;

int64_t ItemsIn(double cycles, double cycles_per_item) {
  return std::max<int64_t>(1, static_cast<int64_t>(cycles / cycles_per_item));
}

int64_t Decrement(int64_t& count) { return std::atomic_ref(count).fetch_sub(1, std::memory_order_relaxed) - 1; }

}  // namespace

Shares::Shares(int64_t count, double cycles_per_item, int threads) : threads_(threads) {
  const double even_part = static_cast<double>(count) * cycles_per_item / (threads * kChunksPerThread);
  chunk_size_ = ItemsIn(std::clamp(even_part, kLeastCyclesPerChunk, kMostCyclesPerChunk), cycles_per_item);
  for (int64_t thread = 0, begin = 0; thread < threads; ++thread) {
    const int64_t end = (thread + 1) * (count / threads) + (thread + 1) * (count % threads) / threads;
    const int64_t chunks = CeilDivide(end - begin, chunk_size_);
    shares_[thread] = {begin, end, chunks, chunks};
    begin = end;
  }
  for (int first = 0; first < threads; first += 64) {
    open_[first / 64].store(~uint64_t{0} >> std::max(0, first + 64 - threads), std::memory_order_relaxed);
  }
}

int64_t Shares::SerialChunk(double cycles_per_item) { return ItemsIn(kMostCyclesPerChunk, cycles_per_item); }

Chunk Shares::Take(Cursor& cursor) {
  const auto chunk = [&](const Share& share, int64_t index) -> Chunk {
    const int64_t begin = share.begin + index * chunk_size_;
    return {begin, std::min(share.end, begin + chunk_size_), cursor.thread};
  };
  if (const int64_t index = cursor.taken; index >= 0) {
    const int64_t left = Claim(cursor.thread);
    cursor.taken = left > 0 ? index + 1 : -1;
    if (left >= 0) return chunk(shares_[cursor.thread], index);
  }
  for (int victim = cursor.thread; (victim = NextOpen(victim)) >= 0;) {
    if (Claim(victim) >= 0) return chunk(shares_[victim], Decrement(shares_[victim].unstolen));
  }
  return {0, 0, cursor.thread};
}

int64_t Shares::Claim(int share) {
  const int64_t left = Decrement(shares_[share].unclaimed);
  // A thread that comes too late clears the bit too, since the one that took the last chunk may have been preempted.
  if (left <= 0) open_[share / 64].fetch_and(~(uint64_t{1} << share % 64), std::memory_order_relaxed);
  return left;
}

int Shares::NextOpen(int share) const {
  const int words = (threads_ + 63) / 64;
  for (int step = 0, word = share / 64; step <= words; ++step, word = word + 1 < words ? word + 1 : 0) {
    const uint64_t wanted = step == 0 ? ~uint64_t{1} << share % 64 : ~uint64_t{0};
    if (const uint64_t open = open_[word].load(std::memory_order_relaxed) & wanted; open != 0) {
      return word * 64 + std::countr_zero(open);
    }
  }
  return -1;
}

}  // namespace ortolan
