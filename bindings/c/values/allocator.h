#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "c/table/abi.h"

namespace ortolan::capi {

// It has static storage, and ReleaseAllocator leaves it alone.
OrtAllocator& DefaultAllocator();
// The default one for the CPU's memory, and otherwise a new one.
OrtAllocator* AllocatorFor(const OrtMemoryInfo& memory);
// Whether this library made it, and not a client.
bool IsOwn(const OrtAllocator& allocator);
const OrtMemoryInfo& MemoryOf(const OrtAllocator& allocator);

// Blocks for a client, who frees them with the same allocator. They are freed here unless Keep is called.
class ClientBlocks {
 public:
  explicit ClientBlocks(OrtAllocator& allocator);
  ClientBlocks(const ClientBlocks&) = delete;
  ClientBlocks& operator=(const ClientBlocks&) = delete;
  ~ClientBlocks();

  // Null if `count` is 0.
  template <class T>
  T* Allocate(size_t count) {
    return static_cast<T*>(AllocateBytes(count * sizeof(T)));
  }
  // With a null character at its end.
  char* Copy(std::string_view text);
  void Keep() { blocks_.clear(); }

 private:
  void* AllocateBytes(size_t size);

  OrtAllocator& allocator_;
  std::vector<void*> blocks_;
};

char* CopyForClient(std::string_view text, OrtAllocator& allocator);
// An array of strings, each in a block of its own. Null if there are none.
char** CopyForClient(std::span<const std::string> texts, OrtAllocator& allocator);

}  // namespace ortolan::capi
