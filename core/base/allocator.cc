#include "base/allocator.h"

#include <cstdint>
#include <new>

#include "base/error.h"
#include "base/os.h"

namespace ortolan {
namespace {

// malloc recycles smaller blocks without new page faults, but might keep larger ones for good.
constexpr size_t kMappedFrom = size_t{32} << 20;

class HeapAllocator final : public Allocator {
 public:
  void* Allocate(size_t bytes) override {
    void* block = nullptr;
    if (bytes < kMappedFrom) {
      block = ::operator new(bytes, std::align_val_t{kAlignment}, std::nothrow);
    } else if (const uint64_t available = os::AvailableMemory(); bytes > available) {
      Fail(ErrorCode::kOutOfMemory, "cannot allocate {}: only {} of memory is free", ByteCount{bytes},
           ByteCount{available});
    } else {
      block = os::MapPages(bytes);
    }
    if (block == nullptr) Fail(ErrorCode::kOutOfMemory, "cannot allocate {}: out of memory", ByteCount{bytes});
    return block;
  }

  void Free(void* block, size_t bytes) noexcept override {
    if (bytes < kMappedFrom) {
      ::operator delete(block, std::align_val_t{kAlignment});
    } else {
      os::UnmapPages(block, bytes);
    }
  }
};

constinit HeapAllocator heap;

}  // namespace

Allocator& Heap() { return heap; }

}  // namespace ortolan
