#pragma once

#include <cstddef>
#include <cstdint>

namespace ortolan {

// Every block starts on a cache line, which is also the widest vector.
inline constexpr size_t kAlignment = 64;

[[noreturn]] void RefuseBlock(uint64_t bytes);

// The size of a block as a size_t. With 32-bit addresses, it throws where an offset into the block could overflow.
inline size_t BlockSize(uint64_t bytes) {
  if (sizeof(size_t) < sizeof(bytes) && bytes > PTRDIFF_MAX) RefuseBlock(bytes);
  return static_cast<size_t>(bytes);
}

// A memory space that the CPU cannot read, such as a GPU's.
class Device;

class Allocator {
 public:
  // Throws where the memory cannot be had, even if the system would grant it now and kill the process later.
  virtual void* Allocate(size_t bytes) = 0;
  virtual void Free(void* block, size_t bytes) noexcept = 0;
  // The device that its blocks are on, or null for host memory.
  virtual const Device* device() const { return nullptr; }

 protected:
  ~Allocator() = default;
};

// The process's own memory. Any thread may use it, and large blocks go straight back to the system.
Allocator& Heap();

// Asks malloc to keep this many freed bytes for reuse, so that each run's outputs do not need fresh pages.
void KeepFreedMemory(size_t bytes) noexcept;

}  // namespace ortolan
