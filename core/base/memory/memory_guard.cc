#include "base/memory/memory_guard.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

// What the bookkeeping around one block costs, in malloc and in the Buffer and Value that hold it.
constexpr size_t kOverhead = 256;
// Each thread adds its claims to the shared counter in batches of this size, to avoid contention.
constexpr size_t kBatchBytes = size_t{1} << 20;
// A claim this large always checks with the system, which is cheap compared with filling the memory.
constexpr size_t kAlwaysAsks = size_t{32} << 20;
// Memory that is held back, for handling the error and for claims that threads have not yet reported.
constexpr uint64_t kReserve = uint64_t{16} << 20;
// Other processes take memory too, so the system is asked again after at most this many bytes.
constexpr uint64_t kMostCredit = uint64_t{1} << 30;

// How much may be claimed before the system is asked again. Freeing memory does not raise it.
constinit std::atomic<int64_t> credit = 0;

}  // namespace

void ClaimMemory(uint64_t bytes) {
  if (bytes < kAlwaysAsks) {
    thread_local size_t unreported = 0;
    if ((unreported += bytes + kOverhead) < kBatchBytes) return;
    const auto batch = static_cast<int64_t>(std::exchange(unreported, 0));
    if (credit.fetch_sub(batch, std::memory_order_relaxed) >= batch) return;
  }
  const uint64_t available = os::AvailableMemory(), usable = available - std::min(available, kReserve);
  if (bytes > usable) {
    Fail(ErrorCode::kOutOfMemory, "cannot allocate {}: only {} of memory is free", ByteCount{bytes},
         ByteCount{available});
  }
  credit.store(static_cast<int64_t>(std::min((usable - bytes) / 4, kMostCredit)), std::memory_order_relaxed);
}

}  // namespace ortolan
