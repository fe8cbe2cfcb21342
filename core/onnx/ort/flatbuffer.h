#pragma once

// A reader of FlatBuffers that checks every offset as it follows it.
//
//   file      u32 offset of the root table, 4 bytes that name the format, ...
//   table     i32 distance back to its vtable, then its fields
//   vtable    u16 its own size, u16 the table's size, then for each field a u16 offset into the table, or 0 if absent
//   vector    u32 count, then the elements; a string is a vector of bytes
//
// A number is stored in its field or element. For a table, vector or string, that holds a u32 offset from itself.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/wire.h"
#include "ortolan/function_ref.h"

namespace ortolan::onnx {

class Flatbuffer {
 public:
  explicit Flatbuffer(Stream& stream);

  const Stream& stream() const { return stream_; }

  // Throws unless the file has that many bytes at that offset.
  void RequireWithin(uint64_t offset, uint64_t bytes) const;
  void Read(uint64_t offset, std::span<std::byte> destination);
  template <class T>
  T Number(uint64_t offset) {
    T value;
    Read(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  // Where the offset that is stored at `offset` points.
  uint64_t Follow(uint64_t offset) { return offset + Number<uint32_t>(offset); }

  // Many offsets may point to one object, so a small file could stand for any amount of data. This counts the memory
  // that reading takes, and throws once that is out of proportion to the file.
  void Spend(uint64_t bytes);

 private:
  Stream& stream_;
  uint64_t budget_;
  // Tables, their vtables and their strings lie far apart, so each page of a file is kept once it has been read.
  std::unordered_map<uint64_t, std::vector<std::byte>> pages_;
};

// Fields are numbered from 0, in the order of the schema. One that is absent reads as zero or as empty.
class Table {
 public:
  struct Vector {
    uint64_t start = 0;  // Of the first element.
    uint64_t count = 0;
  };

  static Table Root(Flatbuffer& buffer) { return {buffer, buffer.Follow(0)}; }

  template <class T>
  T Number(int field) const {
    const uint64_t offset = Find(field);
    return offset == 0 ? T{0} : buffer_->Number<T>(offset);
  }
  std::string String(int field) const;
  std::optional<Table> Child(int field) const;

  // Checks that the elements lie within the file, and does not read them.
  Vector Locate(int field, size_t element_size) const;
  template <class T>
  std::vector<T> Numbers(int field) const {
    const Vector vector = Locate(field, sizeof(T));
    std::vector<T> numbers(vector.count);
    buffer_->Read(vector.start, std::as_writable_bytes(std::span(numbers)));
    return numbers;
  }
  std::vector<std::string> Strings(int field) const;
  void ForEachChild(int field, FunctionRef<void(const Table&)> visit) const;

 private:
  Table(Flatbuffer& buffer, uint64_t start);

  // The offset of a field in the file, or 0 if it is absent.
  uint64_t Find(int field) const;
  Vector VectorAt(uint64_t offset, size_t element_size) const;
  std::string StringAt(uint64_t offset) const;

  Flatbuffer* buffer_;
  uint64_t start_, vtable_;
  uint16_t vtable_size_;
};

}  // namespace ortolan::onnx
