#include "base/memory/allocator.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>

#include "base/error.h"
#include "base/memory/lasting_heap.h"
#include "base/memory/memory_guard.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

// Blocks from this size on are mapped directly. malloc reuses smaller ones without page faults, but might never return
// larger ones to the system.
constexpr size_t kMappedFrom = size_t{32} << 20;

// glibc's aligned allocation bypasses its cache of small blocks. It also wants more room than the block that it has
// just freed, and so takes fresh pages for each of many runs. Plain blocks are therefore aligned by hand, except for
// small ones under AddressSanitizer, which would not see an overrun into the padding.
constexpr size_t kSmallBlock = size_t{64} << 10;
bool IsAlignedByHand(size_t bytes) { return !kAddressSanitizer || bytes >= kSmallBlock; }

// The byte before the block says how far it is from the start.
void* AllocateAndAlign(size_t bytes) {
  auto* const start = static_cast<uint8_t*>(::operator new(bytes + kAlignment, std::nothrow));
  if (start == nullptr) return nullptr;
  const size_t gap = kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
  start[gap - 1] = static_cast<uint8_t>(gap);
  return start + gap;
}

class HeapAllocator final : public Allocator {
 public:
  void* Allocate(size_t bytes) override {
    ClaimMemory(bytes);
    void* block = nullptr;
    if (!IsAlignedByHand(bytes)) {
      block = ::operator new(bytes, std::align_val_t{kAlignment}, std::nothrow);
    } else if (bytes < kMappedFrom) {
      block = AllocateAndAlign(bytes);
    } else {
      block = os::MapPages(bytes);
    }
    if (block == nullptr) RefuseBlock(bytes);
    return block;
  }

  void Free(void* block, size_t bytes) noexcept override {
    if (!IsAlignedByHand(bytes)) {
      ::operator delete(block, std::align_val_t{kAlignment});
    } else if (bytes < kMappedFrom) {
      auto* const aligned = static_cast<uint8_t*>(block);
      ::operator delete(aligned - aligned[-1]);
    } else {
      os::UnmapPages(block, bytes);
    }
  }
};

constinit HeapAllocator heap;

}  // namespace

void RefuseBlock(uint64_t bytes) {
  Fail(ErrorCode::kOutOfMemory, "cannot allocate {}: out of memory", ByteCount{bytes});
}

Allocator& Heap() { return heap; }

// glibc keeps freed memory only up to twice the largest block that it has seen freed. It returns the rest to the
// system, and the next run faults it in again. Allocating and freeing one large block raises that threshold.
void KeepFreedMemory(size_t bytes) noexcept {
  constexpr size_t kLargestNoticed = size_t{30} << 20;
  static constinit std::atomic<size_t> covered = kSmallBlock;
  if (bytes <= covered.load(std::memory_order_relaxed)) return;
  const size_t shown = 2 * std::min(bytes, kLargestNoticed / 2);
  covered.store(shown < kLargestNoticed ? bytes : SIZE_MAX, std::memory_order_relaxed);
  void* volatile block = ::operator new(shown, std::nothrow);
  ::operator delete(block);
}

}  // namespace ortolan
