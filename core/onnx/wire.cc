#include "onnx/wire.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"

namespace ortolan::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "files hold little-endian numbers, which are read in place");

constexpr size_t kWindowSize = 16 << 10;

[[noreturn]] void Corrupt(std::string_view what, uint64_t offset) {
  Fail(ErrorCode::kInvalidProtobuf, "the data is corrupt, or no ONNX model: {} at byte {}", what, offset);
}

// Each of these may read kShortItem bytes. It returns how many the item takes, or 0 if that is more.
constexpr size_t kShortItem = 16;

size_t AppendShort(const std::byte* bytes, std::vector<int64_t>& values) {
  uint64_t value = 0;
  for (size_t i = 0; i < 10; ++i) {
    value |= (std::to_integer<uint64_t>(bytes[i]) & 0x7f) << 7 * i;
    if (bytes[i] < std::byte{0x80}) {
      values.push_back(static_cast<int64_t>(value));
      return i + 1;
    }
  }
  return 0;
}

size_t AppendShort(const std::byte* bytes, std::vector<float>& values) {
  std::memcpy(&values.emplace_back(), bytes, sizeof(float));
  return sizeof(float);
}

size_t AppendShort(const std::byte* bytes, std::vector<std::string>& values) {
  const auto length = std::to_integer<size_t>(bytes[0]);
  if (length >= kShortItem) return 0;
  values.emplace_back(reinterpret_cast<const char*>(bytes + 1), length);
  return 1 + length;
}

}  // namespace

void Extent::Read(uint64_t start, std::span<std::byte> destination) const {
  if (file != nullptr) return file->Read(offset + start, destination);
  std::ranges::copy(memory.subspan(start, destination.size()), destination.begin());
}

Stream::Stream(const File& file)
    : file_(&file),
      read_([&file](uint64_t offset, std::span<std::byte> destination) { file.Read(offset, destination); }),
      size_(file.size()) {}

void Stream::Read(uint64_t offset, std::span<std::byte> destination) {
  if (destination.empty()) return;
  if (offset >= window_start_ && offset + destination.size() <= window_start_ + window_.size()) {
    std::memcpy(destination.data(), &window_[offset - window_start_], destination.size());
  } else {
    read_(offset, destination);
  }
}

void Stream::MoveWindow(uint64_t offset) {
  buffer_.resize(std::min<uint64_t>(kWindowSize, size_ - offset));
  read_(offset, buffer_);
  window_start_ = offset;
  window_ = buffer_;
}

inline uint64_t Fields::Varint() {
  if (next_ != end_ && stream_->Byte(next_) < 0x80) return stream_->Byte(next_++);
  return LongVarint();
}

bool Fields::Next() {
  if (next_ == end_) return false;
  const uint64_t tag = implied_tag_ != 0 ? implied_tag_ : Varint();
  number_ = tag >> 3;
  encoding_ = tag & 7;
  if (number_ == 0) Corrupt("a field numbered 0", next_);
  switch (encoding_) {
    case kVarint: varint_ = Varint(); break;
    case kFixed64: Skip(8); break;
    case kDelimited: Skip(Varint()); break;
    case kFixed32: Skip(4); break;
    default: Corrupt("a field of an unknown kind", next_);
  }
  return true;
}

uint64_t Fields::LongVarint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 70; shift += 7) {
    if (next_ == end_) Skip(1);
    const uint8_t byte = stream_->Byte(next_++);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  Corrupt("a number that is too long", next_);
}

void Fields::Skip(uint64_t length) {
  if (length > remaining()) {
    if (end_ != stream_->size()) Corrupt("a field that is longer than its message", next_);
    Fail(ErrorCode::kInvalidProtobuf,
         "the data is truncated, or no ONNX model: it ends after {} bytes, and a field needs {} more", end_,
         length - remaining());
  }
  start_ = next_;
  next_ += length;
}

void Fields::Expect(Encoding encoding) const {
  if (encoding_ != encoding) Corrupt("a field of the wrong kind", next_);
}

size_t Fields::FixedCount(size_t size) const {
  if (encoding_ != kDelimited) Expect(size == 4 ? kFixed32 : kFixed64);
  if ((next_ - start_) % size != 0) Corrupt("a list that ends within a number", next_);
  return (next_ - start_) / size;
}

int64_t Fields::Int() const {
  Expect(kVarint);
  return static_cast<int64_t>(varint_);
}

float Fields::Float() const {
  Expect(kFixed32);
  float value = 0;
  stream_->Read(start_, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

std::string Fields::String() const {
  Expect(kDelimited);
  std::string text(next_ - start_, '\0');
  stream_->Read(start_, std::as_writable_bytes(std::span(text)));
  return text;
}

Fields Fields::Message() const {
  Expect(kDelimited);
  return {*stream_, start_, next_};
}

Fields Fields::Unpacked(bool floats) const {
  Fields items = Message();
  items.implied_tag_ = number_ << 3 | (floats ? kFixed32 : kVarint);
  return items;
}

void Fields::AppendInts(std::vector<int64_t>& values) const {
  if (encoding_ == kVarint) return values.push_back(Int());
  Message().AppendPackedInts(values);
}

template <class T>
size_t Fields::AppendFollowing(std::vector<T>& values, size_t most) {
  const uint64_t tag = number_ << 3 | encoding_;
  const size_t tag_bytes = implied_tag_ != 0 ? 0 : 1;
  const std::span<const std::byte> bytes = stream_->AtHand(next_);
  const size_t size = tag < 0x80 ? std::min<uint64_t>(bytes.size(), remaining()) : 0;
  size_t at = 0, count = 0;
  for (; count < most && at + kShortItem < size; ++count) {
    const bool follows = tag_bytes == 0 || std::to_integer<uint64_t>(bytes[at]) == tag;
    const size_t length = follows ? AppendShort(&bytes[at + tag_bytes], values) : 0;
    if (length == 0) break;
    at += tag_bytes + length;
  }
  next_ += at;
  return count;
}

template size_t Fields::AppendFollowing(std::vector<int64_t>&, size_t);
template size_t Fields::AppendFollowing(std::vector<float>&, size_t);
template size_t Fields::AppendFollowing(std::vector<std::string>&, size_t);

void Fields::AppendPackedInts(std::vector<int64_t>& values) {
  while (remaining() > 0) values.push_back(static_cast<int64_t>(Varint()));
}

}  // namespace ortolan::onnx
