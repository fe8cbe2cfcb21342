#pragma once

// Arrays that are never in memory twice. They stay in place as they grow, and their blocks go straight back to the
// system, so that the next array can take their place.

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "ortolan/function_ref.h"

namespace ortolan {

class GrowingBytes {
 public:
  // Whole pages on any system, and whole items of 12 or 24 bytes.
  static constexpr size_t kBlockBytes = size_t{192} << 10;

  size_t size() const { return size_; }
  std::byte* block(size_t index) const { return blocks_[index].get(); }
  // Makes room for an item whose size divides that of a block.
  std::byte* Grow(size_t bytes) {
    if (size_ == blocks_.size() * kBlockBytes) AddBlock();
    return blocks_.back().get() + std::exchange(size_, size_ + bytes) % kBlockBytes;
  }
  // Shows the blocks in order, and frees each.
  void Drain(FunctionRef<void(std::span<const std::byte>)> visit) &&;

 private:
  struct Unmap {
    void operator()(std::byte* block) const;
  };

  void AddBlock();

  std::vector<std::unique_ptr<std::byte, Unmap>> blocks_;
  size_t size_ = 0;
};

template <class T>
class GrowingArray {
 public:
  static_assert(std::is_trivially_copyable_v<T> && GrowingBytes::kBlockBytes % sizeof(T) == 0);

  GrowingArray() = default;
  GrowingArray(size_t count, const T& value) {
    while (size() < count) Append(value);
  }

  size_t size() const { return bytes_.size() / sizeof(T); }
  T& operator[](size_t index) { return *At(index); }
  const T& operator[](size_t index) const { return *At(index); }

  void Append(const T& value) { new (bytes_.Grow(sizeof(T))) T(value); }
  void Append(std::span<const T> values) {
    for (const T& value : values) Append(value);
  }

  GrowingBytes TakeBytes() && { return std::exchange(bytes_, {}); }

 private:
  T* At(size_t index) const {
    constexpr size_t kInBlock = GrowingBytes::kBlockBytes / sizeof(T);
    return reinterpret_cast<T*>(bytes_.block(index / kInBlock)) + index % kInBlock;
  }

  GrowingBytes bytes_;
};

}  // namespace ortolan
