#include "onnx/ort/flatbuffer.h"

#include <algorithm>

#include "base/error.h"

namespace ortolan::onnx {
namespace {

constexpr uint64_t kPageSize = 4096;
constexpr size_t kOffsetSize = sizeof(uint32_t);

// The memory that a table or a string is taken to need, besides its contents.
constexpr uint64_t kObjectCost = 64;
// onnxruntime stores each name once and refers to it from every reader, so its files cost a few times their size.
constexpr uint64_t kBudgetPerByte = 32, kLeastBudget = 1 << 20;

}  // namespace

Flatbuffer::Flatbuffer(Stream& stream) : stream_(stream), budget_(kLeastBudget + kBudgetPerByte * stream.size()) {}

void Flatbuffer::RequireWithin(uint64_t offset, uint64_t bytes) const {
  if (offset <= stream_.size() && bytes <= stream_.size() - offset) return;
  Fail(ErrorCode::kInvalidProtobuf,
       "the .ort data is truncated or corrupt: it has {} bytes, and refers to {} at byte {}", stream_.size(), bytes,
       offset);
}

void Flatbuffer::Read(uint64_t offset, std::span<std::byte> destination) {
  RequireWithin(offset, destination.size());
  while (!destination.empty()) {
    const uint64_t within = offset % kPageSize, page_start = offset - within;
    std::vector<std::byte>& page = pages_[page_start];
    if (page.empty()) {
      page.resize(std::min(kPageSize, stream_.size() - page_start));
      stream_.Read(page_start, page);
    }
    const size_t count = std::min<uint64_t>(destination.size(), page.size() - within);
    std::copy_n(&page[within], count, destination.begin());
    destination = destination.subspan(count);
    offset += count;
  }
}

void Flatbuffer::Spend(uint64_t bytes) {
  if (bytes > budget_) {
    Fail(ErrorCode::kInvalidProtobuf, "the .ort data is corrupt: its {} bytes stand for more than {} times as many",
         stream_.size(), kBudgetPerByte);
  }
  budget_ -= bytes;
}

Table::Table(Flatbuffer& buffer, uint64_t start)
    : buffer_(&buffer),
      start_(start),
      vtable_(start - static_cast<uint64_t>(buffer.Number<int32_t>(start))),
      vtable_size_(buffer.Number<uint16_t>(vtable_)) {
  buffer.RequireWithin(vtable_, vtable_size_);
  buffer.Spend(kObjectCost);
}

uint64_t Table::Find(int field) const {
  const uint64_t entry = sizeof(uint16_t) * (2 + field);
  if (entry + sizeof(uint16_t) > vtable_size_) return 0;
  const auto offset = buffer_->Number<uint16_t>(vtable_ + entry);
  return offset == 0 ? 0 : start_ + offset;
}

Table::Vector Table::VectorAt(uint64_t offset, size_t element_size) const {
  if (offset == 0) return {};
  const uint64_t header = buffer_->Follow(offset);
  const Vector vector{header + sizeof(uint32_t), buffer_->Number<uint32_t>(header)};
  buffer_->RequireWithin(vector.start, vector.count * element_size);
  buffer_->Spend(kObjectCost + vector.count * element_size);
  return vector;
}

std::string Table::StringAt(uint64_t offset) const {
  const Vector bytes = VectorAt(offset, 1);
  std::string text(bytes.count, '\0');
  buffer_->Read(bytes.start, std::as_writable_bytes(std::span(text)));
  return text;
}

Table::Vector Table::Locate(int field, size_t element_size) const { return VectorAt(Find(field), element_size); }

std::string Table::String(int field) const { return StringAt(Find(field)); }

std::optional<Table> Table::Child(int field) const {
  const uint64_t offset = Find(field);
  if (offset == 0) return std::nullopt;
  return Table(*buffer_, buffer_->Follow(offset));
}

std::vector<std::string> Table::Strings(int field) const {
  const Vector offsets = Locate(field, kOffsetSize);
  std::vector<std::string> strings;
  for (uint64_t i = 0; i < offsets.count; ++i) strings.push_back(StringAt(offsets.start + i * kOffsetSize));
  return strings;
}

void Table::ForEachChild(int field, FunctionRef<void(const Table&)> visit) const {
  const Vector offsets = Locate(field, kOffsetSize);
  for (uint64_t i = 0; i < offsets.count; ++i) visit(Table(*buffer_, buffer_->Follow(offsets.start + i * kOffsetSize)));
}

}  // namespace ortolan::onnx
