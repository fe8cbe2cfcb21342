#include "tensor/buffer.h"

#include <string>

namespace ortolan {

Buffer::Buffer(Allocator& allocator, size_t capacity, bool holds_strings)
    : data_(static_cast<std::byte*>(allocator.Allocate(capacity))),
      capacity_(capacity),
      allocator_(&allocator),
      device_(allocator.device()),
      holds_strings_(holds_strings) {
  if (holds_strings_) {
    std::uninitialized_default_construct_n(reinterpret_cast<std::string*>(data_), capacity_ / sizeof(std::string));
  }
}

Buffer::Buffer(const void* data, size_t capacity, std::shared_ptr<const void> owner, const Device* device)
    : data_(static_cast<std::byte*>(const_cast<void*>(data))),
      capacity_(capacity),
      device_(device),
      owner_(std::move(owner)) {}

Buffer::Buffer(size_t capacity, const std::shared_ptr<Deferred>& deferred)
    : data_(nullptr), capacity_(capacity), device_(nullptr), deferred_(deferred.get()), owner_(deferred) {}

Buffer::~Buffer() {
  if (holds_strings_) std::destroy_n(reinterpret_cast<std::string*>(data_), capacity_ / sizeof(std::string));
  if (allocator_ != nullptr) allocator_->Free(data_, capacity_);
}

}  // namespace ortolan
