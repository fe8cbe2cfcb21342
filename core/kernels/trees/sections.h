#pragma once

// Arrays that lie one after another in packed bytes (gemm/packed.h). Each starts on a cache line.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "ortolan/function_ref.h"

namespace ortolan {

// Where one of them is. T must have no padding, so that equal arrays have equal bytes.
template <class T>
struct Section {
  std::span<const T> In(const std::byte* data) const {
    return {reinterpret_cast<const T*>(data + offset), static_cast<size_t>(count)};
  }

  int64_t offset = 0, count = 0;
};

// Bytes that are never in memory twice. They stay in place as they grow, and each block goes back to the system as soon
// as it has been copied out.
class GrowingBytes {
 public:
  static constexpr size_t kBlockBytes = size_t{256} << 10;

  size_t size() const { return size_; }
  std::byte* At(size_t offset) { return blocks_[offset / kBlockBytes].get() + offset % kBlockBytes; }
  void Append(std::span<const std::byte> bytes);
  // Shows the blocks in order, and frees each.
  void Drain(FunctionRef<void(std::span<const std::byte>)> visit) &&;

 private:
  struct Unmap {
    void operator()(std::byte* block) const;
  };

  std::vector<std::unique_ptr<std::byte, Unmap>> blocks_;
  size_t size_ = 0;
};

template <class T>
struct GrowingArray {
  static_assert(std::is_trivially_copyable_v<T>);

  size_t size() const { return bytes.size() / sizeof(T); }
  void Append(std::span<const T> values) { bytes.Append(std::as_bytes(values)); }
  void Append(const T& value) { Append(std::span(&value, 1)); }
  T& operator[](size_t index) {
    static_assert(GrowingBytes::kBlockBytes % sizeof(T) == 0);
    return *reinterpret_cast<T*>(bytes.At(index * sizeof(T)));
  }

  GrowingBytes bytes;
};

// Holds the arrays until they are written.
class Sections {
 public:
  template <class T>
  Section<T> Add(GrowingArray<T> array) {
    const auto count = static_cast<int64_t>(array.size());
    return {Append(std::move(array.bytes)), count};
  }

  int64_t bytes() const { return bytes_; }
  void MoveTo(std::byte* to) &&;

 private:
  // Returns its offset.
  int64_t Append(GrowingBytes array);

  std::vector<GrowingBytes> arrays_;
  int64_t bytes_ = 0;
};

}  // namespace ortolan
