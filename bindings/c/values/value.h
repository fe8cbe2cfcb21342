#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "c/values/memory_info.h"
#include "ortolan/array.h"

namespace ortolan::capi {

struct SparseTensor;

// Copies share their elements.
//
// Nearly always it is just an Array. But in the C API, elements of 4 or 2 bits are packed into bytes, from the low bits
// up, while the core gives each a byte. And a client's memory may not be aligned. Such a tensor is held as bytes, and
// converted on its way into and out of a run.
struct OrtValue {
  struct Layout {
    DataType type;
    std::vector<int64_t> shape;
  };

  OrtValue() = default;
  explicit OrtValue(Array value);

  // In the core's form. A sparse tensor becomes dense.
  Array ToArray() const;
  // The inverse, for a tensor that is held as bytes. Throws unless the type and the shape match.
  void StoreAsBytes(const Array& tensor) const;

  bool is_tensor() const { return array.kind() == Array::Kind::kTensor; }
  // These throw unless it is a dense tensor.
  DataType type() const;
  std::span<const int64_t> shape() const;
  void* data() const;

  Array array;
  std::optional<Layout> held_as_bytes;
  std::shared_ptr<SparseTensor> sparse;
  OrtMemoryInfo memory;
  std::shared_ptr<const void> owner;  // Frees memory that came from a client's allocator.
};

constexpr bool IsPacked(DataType type) { return TraitsOf(type).bits == 4 || TraitsOf(type).bits == 2; }

// As the C API lays the elements out. Throws if a size is negative or the result overflows.
size_t ByteCount(DataType type, std::span<const int64_t> shape);

// A tensor in new memory, which is the CPU's if there is no allocator.
OrtValue AllocateTensor(DataType type, std::span<const int64_t> shape, OrtAllocator* allocator = nullptr);
// A tensor in the caller's memory.
OrtValue BorrowTensor(const OrtMemoryInfo& memory, void* data, DataType type, std::span<const int64_t> shape);
// A copy of a tensor's elements in the CPU's memory.
Array CopyOfTensor(const Array& tensor);

}  // namespace ortolan::capi
