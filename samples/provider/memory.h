#pragma once

// A memory space of the provider's own. Its addresses have a bit set that the processor refuses, so a host that read
// one would crash, as it would with a GPU's.

#include <ortolan/provider.h>

#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>

namespace sample {

class Memory {
 public:
  static constexpr int32_t kDevices = 2;
  static constexpr size_t kLargestBlock = size_t{1} << 30;

  void* Allocate(int32_t device, size_t bytes) {
    if (bytes > kLargestBlock) throw std::bad_alloc();
    const uintptr_t address = reinterpret_cast<uintptr_t>(operator new(bytes, kAlignment)) | kMark;
    const std::scoped_lock lock(mutex_);
    blocks_[address] = {device, bytes};
    return reinterpret_cast<void*>(address);
  }

  void Free(void* data) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    const std::scoped_lock lock(mutex_);
    blocks_.erase(address);
    operator delete(reinterpret_cast<void*>(address & ~kMark), kAlignment);
  }

  void Copy(void* to, int32_t to_device, const void* from, int32_t from_device, size_t bytes) {
    if (bytes > 0) std::memmove(Reach(to, to_device, bytes), Reach(from, from_device, bytes), bytes);
  }

  size_t BlockCount() {
    const std::scoped_lock lock(mutex_);
    return blocks_.size();
  }

 private:
  static constexpr uintptr_t kMark = uintptr_t{1} << 54;
  static constexpr std::align_val_t kAlignment{64};

  struct Block {
    int32_t device;
    size_t bytes;
  };

  // Where the processor finds those bytes.
  void* Reach(const void* data, int32_t device, size_t bytes) {
    if (device == ORTOLAN_HOST) return const_cast<void*>(data);
    const auto address = reinterpret_cast<uintptr_t>(data);
    const std::scoped_lock lock(mutex_);
    if (auto found = blocks_.upper_bound(address); found != blocks_.begin()) {
      const auto& [start, block] = *--found;
      if (block.device == device && bytes <= block.bytes && address - start <= block.bytes - bytes) {
        return reinterpret_cast<void*>(address & ~kMark);
      }
    }
    throw std::invalid_argument("that is no memory of the sample's device " + std::to_string(device));
  }

  std::mutex mutex_;
  std::map<uintptr_t, Block> blocks_;
};

}  // namespace sample
