#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ortolan/data_type.h"
#include "ortolan/error.h"

namespace ortolan {

class Value;

// Where a tensor's elements are: in the process's own memory, or in that of a provider's device.
struct MemoryLocation {
  std::string memory;  // As in "cuda". Empty for the process's own memory.
  int device_id = 0;

  bool on_device() const { return !memory.empty(); }
  bool operator==(const MemoryLocation&) const = default;
};

// How Array::Borrow treats the caller's memory.
struct BorrowOptions {
  std::span<const int64_t> strides;   // In elements. Empty for row-major order without gaps.
  std::shared_ptr<const void> owner;  // Released, on any thread, when the last array that uses the memory goes.
  bool writable = false;              // Whether it can be the destination of an output or of a copy.
};

// What a model takes or gives: a tensor, a sequence, a map, or no value, which is how an empty optional appears.
// Copies are cheap and share the elements. A getter throws if the array is of another kind. An array that has been
// moved from can only be assigned to or destroyed.
class Array {
 public:
  enum class Kind : uint8_t { kNone, kTensor, kSequence, kMap };

  // No value.
  Array() noexcept;
  Array(const Array& other);
  Array(Array&& other) noexcept;
  Array& operator=(const Array& other);
  Array& operator=(Array&& other) noexcept;
  ~Array();
  // For the core's own use.
  Array(const Value& value, bool writable);
  Array(Value&& value, bool writable) noexcept;

  // A writable tensor in new memory. Numbers are uninitialised, and strings are empty.
  static Array Allocate(DataType type, std::span<const int64_t> shape);

  // Uses the caller's elements without copying them. They must be aligned to their size, and must outlive the array
  // unless it has an owner. Strings are std::string.
  static Array Borrow(DataType type, std::span<const int64_t> shape, const void* elements, BorrowOptions options = {});
  // The same, read-only, after checking the number of elements.
  static Array View(DataType type, const void* elements, size_t count, const std::vector<int64_t>& shape);
  template <class T>
  static Array View(const std::vector<T>& elements, const std::vector<int64_t>& shape) {
    return View(TypeOf<T>(), elements.data(), elements.size(), shape);
  }
  template <class T>
  static Array View(const std::vector<T>&& elements, const std::vector<int64_t>& shape) = delete;

  static Array Sequence(const std::vector<Array>& items);
  // Takes two vectors of the same length.
  static Array Map(const Array& keys, const Array& values);
  // A sparse tensor, in the dense form that sessions read. `indices` has an entry for each value: either its position
  // among all elements, or a row of coordinates.
  static Array Sparse(const Array& values, const Array& indices, std::span<const int64_t> shape);

  Kind kind() const;
  explicit operator bool() const { return kind() != Kind::kNone; }
  // For messages: "float32[2, 3]" or "a sequence".
  std::string Describe() const;

  // A sequence's items, or a map's keys and then its values.
  std::vector<Array> parts() const;
  size_t part_count() const;
  Array part(size_t index) const;
  // A classifier's sequence of maps is quicker to read as a table: the keys that all maps share, and a matrix with the
  // values of one map in each row. For an array that is not held in that form, both give no value.
  Array table_keys() const;
  Array table_rows() const;

  DataType type() const;
  // The number of elements.
  size_t size() const;
  std::vector<int64_t> shape() const { return {dims().begin(), dims().end()}; }
  // The shape without a copy, and the strides in elements. Both are valid for as long as this object is unchanged.
  std::span<const int64_t> dims() const;
  std::span<const int64_t> strides() const;
  // Whether the elements are in row-major order without gaps. Outputs are, unless the request asks otherwise.
  bool dense() const;
  bool writable() const { return writable_; }
  bool on_device() const;
  MemoryLocation location() const;
  // DLPack's number for the kind of memory that it is in.
  int dlpack_device_type() const;

  // The address of the first element, on a device too. Both throw unless the elements have that type, and the second
  // unless the array is writable.
  const void* data(DataType type) const;
  void* mutable_data(DataType type);
  // All elements of a dense tensor in the process's own memory.
  template <class T>
  std::span<const T> elements() const {
    return {static_cast<const T*>(data(TypeOf<T>())), DenseSize()};
  }
  template <class T>
  std::span<T> mutable_elements() {
    return {static_cast<T*>(mutable_data(TypeOf<T>())), DenseSize()};
  }

  // Another view of the same memory, starting at the same element. No value if it would reach outside that memory.
  Array Strided(std::span<const int64_t> shape, std::span<const int64_t> strides) const;
  // Overwrites the elements with those of a tensor of the same type and size, wherever each of the two is.
  void CopyFrom(const Array& source);

 private:
  friend struct ArrayAccess;

  size_t DenseSize() const;

  // The core's representation is stored in place, so that making an array costs no allocation.
  alignas(8) std::byte value_[208];
  bool writable_ = false;
};

}  // namespace ortolan
