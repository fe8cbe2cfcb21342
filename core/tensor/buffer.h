#pragma once

#include <cstddef>
#include <memory>

#include "base/allocator.h"

namespace ortolan {

// The memory that tensors share.
class Buffer {
 public:
  Buffer(Allocator& allocator, size_t capacity, bool holds_strings);
  // Someone else's memory, which is never written. `owner`, which may be null, keeps it alive.
  Buffer(const void* data, size_t capacity, std::shared_ptr<const void> owner);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return data_; }
  size_t capacity() const { return capacity_; }
  // Null where the memory is someone else's.
  const Allocator* allocator() const { return allocator_; }

 private:
  std::byte* data_;
  size_t capacity_;
  Allocator* allocator_ = nullptr;
  bool holds_strings_ = false;
  std::shared_ptr<const void> owner_;
};

}  // namespace ortolan
