#include "base/memory/lasting_heap.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/integer.h"
#include "base/memory/memory_guard.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

// The smallest block that this heap takes. Blocks are rounded up to whole 4 KiB pages, so that each can be unmapped
// alone, and that would waste too much on smaller ones.
constexpr size_t kLeastBytes = size_t{64} << 10;
constexpr size_t kSmallPage = size_t{4} << 10;
// Address space is reserved in regions of this size. Larger blocks come from Heap(), which gives them huge pages too.
constexpr size_t kRegionBytes = size_t{32} << 20;

bool Suits(size_t bytes) {
  static const bool kAvailable = !kAddressSanitizer && os::HasHugePages();
  return bytes >= kLeastBytes && bytes < kRegionBytes && kAvailable;
}

class LastingAllocator final : public Allocator {
 public:
  void* Allocate(size_t bytes) override {
    if (!Suits(bytes)) return Heap().Allocate(bytes);
    ClaimMemory(bytes);
    const size_t size = RoundUp(bytes, kSmallPage);
    const std::scoped_lock lock(os::ProcessMutex());
    if (size > left_) {
      ReturnRest();
      next_ = static_cast<std::byte*>(os::MapPages(kRegionBytes));
      if (next_ == nullptr) RefuseBlock(bytes);
      left_ = kRegionBytes;
    }
    ++blocks_;
    left_ -= size;
    return std::exchange(next_, next_ + size);
  }

  void Free(void* block, size_t bytes) noexcept override {
    if (!Suits(bytes)) return Heap().Free(block, bytes);
    os::UnmapPages(block, bytes);
    const std::scoped_lock lock(os::ProcessMutex());
    if (--blocks_ == 0) ReturnRest();
  }

 private:
  void ReturnRest() {
    if (left_ > 0) os::UnmapPages(next_, std::exchange(left_, 0));
  }

  std::byte* next_ = nullptr;
  size_t left_ = 0, blocks_ = 0;
};

constinit LastingAllocator lasting_heap;

}  // namespace

Allocator& LastingHeap() { return lasting_heap; }

Context Outliving(const Context& context) { return &context.memory() == &lasting_heap ? context : Context(); }

}  // namespace ortolan
