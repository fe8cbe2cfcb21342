#pragma once

#include <cstddef>

namespace ortolan {

// Every block starts on a cache line, which is also the widest vector.
inline constexpr size_t kAlignment = 64;

// A memory space that the processor cannot read.
class Device;

class Allocator {
 public:
  // Throws where the memory cannot be had, even if the system would grant it now and kill the process later.
  virtual void* Allocate(size_t bytes) = 0;
  virtual void Free(void* block, size_t bytes) noexcept = 0;
  // Where its blocks lie: null for the process's own memory.
  virtual const Device* device() const { return nullptr; }

 protected:
  ~Allocator() = default;
};

// The process's own memory. Any thread may use it, and large blocks go straight back to the system.
Allocator& Heap();

// Says that blocks of this total size will be freed together and then wanted again, as the outputs of a run are.
void KeepFreedMemory(size_t bytes) noexcept;

}  // namespace ortolan
