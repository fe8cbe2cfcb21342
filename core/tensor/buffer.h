#pragma once

#include <cstddef>
#include <memory>

#include "base/memory/allocator.h"

namespace ortolan {

class Deferred;

// The memory that tensors share.
class Buffer {
 public:
  Buffer(Allocator& allocator, size_t capacity, bool holds_strings);
  // Someone else's memory, which is never written. `owner`, which may be null, keeps it alive.
  Buffer(const void* data, size_t capacity, std::shared_ptr<const void> owner, const Device* device = nullptr);
  // Has no data of its own. See deferred.h.
  Buffer(size_t capacity, const std::shared_ptr<Deferred>& deferred);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return data_; }
  size_t capacity() const { return capacity_; }
  // Null where the memory is someone else's.
  const Allocator* allocator() const { return allocator_; }
  // Whether it keeps someone else's memory alive.
  bool has_owner() const { return owner_ != nullptr; }
  // Null for the process's own memory.
  const Device* device() const { return device_; }
  Deferred* deferred() const { return deferred_; }

 private:
  std::byte* data_;
  size_t capacity_;
  Allocator* allocator_ = nullptr;
  const Device* device_;
  Deferred* deferred_ = nullptr;
  bool holds_strings_ = false;
  std::shared_ptr<const void> owner_;
};

}  // namespace ortolan
