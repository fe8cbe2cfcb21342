#pragma once

// Protocol Buffers' wire format, read from memory or through a small window onto a file.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/os/file.h"

namespace ortolan::onnx {

// A run of bytes in a file or in memory.
struct Extent {
  // The caller must keep this within the run.
  void Read(uint64_t start, std::span<std::byte> destination) const;

  const File* file = nullptr;
  uint64_t offset = 0;
  std::span<const std::byte> memory;  // Where there is no file.
};

class Stream {
 public:
  using Reader = std::function<void(uint64_t offset, std::span<std::byte> destination)>;

  explicit Stream(std::span<const std::byte> bytes) : size_(bytes.size()), window_(bytes) {}
  explicit Stream(const File& file);
  // Such a stream has no extents.
  Stream(uint64_t size, Reader read) : read_(std::move(read)), size_(size) {}

  uint64_t size() const { return size_; }

  // The caller must keep the reads of these within size().
  uint8_t Byte(uint64_t offset) {
    if (offset - window_start_ >= window_.size()) MoveWindow(offset);
    return static_cast<uint8_t>(window_[offset - window_start_]);
  }
  void Read(uint64_t offset, std::span<std::byte> destination);
  // The bytes from here on that are in memory now. There may be none.
  std::span<const std::byte> AtHand(uint64_t offset) const {
    return window_.subspan(std::min<uint64_t>(offset - window_start_, window_.size()));
  }
  Extent From(uint64_t offset) const {
    return file_ != nullptr ? Extent{file_, offset} : Extent{.memory = window_.subspan(offset)};
  }

 private:
  void MoveWindow(uint64_t offset);

  const File* file_ = nullptr;
  Reader read_;
  uint64_t size_;
  uint64_t window_start_ = 0;
  std::span<const std::byte> window_;
  std::vector<std::byte> buffer_;
};

// Walks the fields of one message. A getter throws if the field is not encoded as it expects.
class Fields {
 public:
  explicit Fields(Stream& stream) : Fields(stream, 0, stream.size()) {}

  // Moves to the next field, and says whether there is one.
  bool Next();
  uint64_t number() const { return number_; }
  bool is_delimited() const { return encoding_ == kDelimited; }
  // In bytes, if the field is text, a message or a packed list. Otherwise 0.
  uint64_t length() const { return encoding_ == kDelimited ? next_ - start_ : 0; }

  int64_t Int() const;
  float Float() const;
  std::string String() const;
  Fields Message() const;
  // The items of a packed list of floats or of integers, as if each were a field of its own.
  Fields Unpacked(bool floats) const;

  // For repeated fields, packed or not.
  void AppendInts(std::vector<int64_t>& values) const;
  template <class T>
  void AppendFixed(std::vector<T>& values) const {
    const size_t before = values.size(), count = FixedCount(sizeof(T));
    values.resize(before + count);
    stream_->Read(start_, std::as_writable_bytes(std::span(values).subspan(before)));
  }

  // A shortcut through a long list, whose current item is a T: int64_t, float or std::string. It takes at most `most`
  // of the items that follow, and returns how many. It may stop anywhere, and leaves the rest to Next().
  template <class T>
  size_t AppendFollowing(std::vector<T>& values, size_t most);

  // For a packed list, which is opened with Message().
  void AppendPackedInts(std::vector<int64_t>& values);

  // For a field of raw bytes, which is opened with Message().
  uint64_t remaining() const { return end_ - next_; }
  Extent extent() const { return stream_->From(next_); }

 private:
  enum Encoding : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  Fields(Stream& stream, uint64_t begin, uint64_t end) : stream_(&stream), next_(begin), end_(end) {}

  inline uint64_t Varint();  // Most have one byte.
  uint64_t LongVarint();
  void Skip(uint64_t length);
  void Expect(Encoding encoding) const;
  size_t FixedCount(size_t size) const;

  Stream* stream_;
  uint64_t next_, end_;
  uint64_t implied_tag_ = 0;  // Of every item, in a packed list.
  uint64_t number_ = 0;
  uint8_t encoding_ = kVarint;
  uint64_t start_ = 0;  // Of the field's bytes, which end at next_.
  uint64_t varint_ = 0;
};

}  // namespace ortolan::onnx
