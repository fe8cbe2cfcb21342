#pragma once

#include <array>
#include <cstddef>
#include <unordered_map>
#include <vector>

#include "base/memory/allocator.h"
#include "base/memory/lasting_heap.h"

namespace ortolan {

// The memory of one run's intermediate values, for one thread at a time.
//
// Blocks are placed by best fit as the run goes, so new sizes need no new plan, and a freed block is reused while it is
// still in the cache. A block whose place lies past the end is spilled to memory that lasts only for the run, and
// Settle makes room.
class Arena final : public Allocator {
 public:
  static constexpr bool kKeepsNothing = kAddressSanitizer;

  Arena() = default;
  // An arena in other memory than the host's, such as a device's.
  explicit Arena(Allocator& memory) : heap_(memory), lasting_heap_(memory) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { Clear(); }

  void* Allocate(size_t bytes) override;
  void Free(void* block, size_t bytes) noexcept override;
  const Device* device() const override { return heap_.device(); }

  // Between runs, with every block freed: fits the arena to what recent runs have needed.
  void Settle() noexcept;
  // Between runs: frees the arena's memory.
  void Clear() noexcept { Resize(0); }

  size_t capacity() const { return capacity_; }
  size_t RecentPeak() const;
  // The offset of a block in use. For a block that spilled, it is past the end of the arena.
  size_t OffsetOf(void* block) const;

 private:
  struct Gap {
    size_t offset, size;
  };

  size_t Place(size_t size);
  void* Spill(size_t offset, size_t bytes);
  void Vacate(size_t offset, size_t size) noexcept;
  void Resize(size_t capacity) noexcept;
  void FreeOverflow() noexcept;

  Allocator& heap_ = Heap();
  Allocator& lasting_heap_ = LastingHeap();
  std::byte* memory_ = nullptr;
  size_t capacity_ = 0;
  // Pages for spilled blocks, at their offsets. malloc would keep their memory, once for each thread that has run.
  std::byte* overflow_ = nullptr;
  size_t overflow_top_ = 0;
  std::vector<Gap> gaps_;  // Below top_, by offset, and never adjacent.
  size_t blocks_ = 0;
  size_t top_ = 0, peak_ = 0;
  std::unordered_map<void*, size_t> spilled_;  // The place of each block that has spilled.
  std::array<size_t, 32> recent_peaks_{};
  size_t runs_ = 0;
};

}  // namespace ortolan
