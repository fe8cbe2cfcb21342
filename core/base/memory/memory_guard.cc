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
// Each thread reports its claims in lots, so that threads do not fight over one counter.
constexpr size_t kLot = size_t{1} << 20;
// Next to filling this much, asking the system costs nothing.
constexpr size_t kAlwaysAsks = size_t{32} << 20;
// Left for the error's own handling, and for the lots that are not yet reported.
constexpr uint64_t kReserve = uint64_t{16} << 20;
// Other processes take memory too, so no answer of the system's is trusted for longer than this.
constexpr uint64_t kMostCredit = uint64_t{1} << 30;

// How much may be claimed before the system is asked again. Freeing gives nothing back.
constinit std::atomic<int64_t> credit = 0;

}  // namespace

void ClaimMemory(size_t bytes) {
  if (bytes < kAlwaysAsks) {
    thread_local size_t unreported = 0;
    if ((unreported += bytes + kOverhead) < kLot) return;
    const auto lot = static_cast<int64_t>(std::exchange(unreported, 0));
    if (credit.fetch_sub(lot, std::memory_order_relaxed) >= lot) return;
  }
  const uint64_t available = os::AvailableMemory(), usable = available - std::min(available, kReserve);
  if (bytes > usable) {
    Fail(ErrorCode::kOutOfMemory, "cannot allocate {}: only {} of memory is free", ByteCount{bytes},
         ByteCount{available});
  }
  credit.store(static_cast<int64_t>(std::min((usable - bytes) / 4, kMostCredit)), std::memory_order_relaxed);
}

}  // namespace ortolan
