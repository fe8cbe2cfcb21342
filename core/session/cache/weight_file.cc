#include "session/cache/weight_file.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/integer.h"

namespace ortolan {
namespace {

struct Header {
  Digest name, entries;
  uint64_t count, size;
};

constexpr std::array<std::byte, kAlignment> kPadding{};

size_t PaddingAfter(uint64_t bytes) { return (kAlignment - bytes % kAlignment) % kAlignment; }
uint64_t IndexBytes(uint64_t count) { return sizeof(Header) + count * sizeof(WeightFile::Entry); }

bool IsPadded(const File& file, uint64_t end) {
  std::array<std::byte, kAlignment> padding{};
  file.Read(end, std::span(padding).first(PaddingAfter(end)));
  return padding == kPadding;
}

// Writes whole, aligned blocks of 2 MiB, which Linux can then keep and map as huge pages.
class BlockWriter {
 public:
  BlockWriter(AtomicFile& file, const Context& context) : file_(file), context_(context) { block_.reserve(kBytes); }

  void Append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), kBytes - block_.size());
      block_.append(reinterpret_cast<const char*>(bytes.data()), count);
      bytes = bytes.subspan(count);
      if (block_.size() == kBytes) Flush();
    }
  }
  void Pad() { Append(std::span(kPadding).first(PaddingAfter(block_.size()))); }
  void Flush() {
    context_.CheckStop();
    file_.Write(block_);
    block_.clear();
  }

 private:
  static constexpr size_t kBytes = 2 << 20;

  AtomicFile& file_;
  const Context& context_;
  std::string block_;
};

}  // namespace

WeightFile::Draft::Draft(const std::map<Digest, Tensor>& tensors, const Context& context) {
  const auto fits = [](const auto& item) { return item.second.shape().size() <= Entry().dims.size(); };
  size_ = IndexBytes(std::ranges::count_if(tensors, fits));
  size_ += PaddingAfter(size_);
  std::map<Digest, uint64_t> offsets;
  for (const auto& item : tensors) {
    if (!fits(item)) continue;
    const Tensor& tensor = item.second;
    const Digest content = DigestOf({tensor.raw(), tensor.bytes()}, context);
    const auto [place, is_new] = offsets.emplace(content, size_);
    entries_.push_back(
        {item.first, content, place->second, tensor.bytes(), static_cast<int64_t>(tensor.type()), tensor.rank(), {}});
    std::ranges::copy(tensor.shape(), entries_.back().dims.begin());
    if (!is_new) continue;
    distinct_.push_back(tensor);
    size_ += tensor.bytes() + PaddingAfter(tensor.bytes());
  }
}

void WeightFile::Draft::Write(const Digest& name, AtomicFile& file, const Context& context) const {
  const std::span<const std::byte> index = std::as_bytes(std::span(entries_));
  const Header header = {name, DigestOf(index), entries_.size(), size_};
  BlockWriter writer(file, context);
  writer.Append(std::as_bytes(std::span(&header, 1)));
  writer.Append(index);
  writer.Pad();
  for (const Tensor& tensor : distinct_) {
    writer.Append({tensor.raw(), tensor.bytes()});
    writer.Pad();
  }
  writer.Flush();
}

WeightFile::WeightFile(const std::string& path, const Digest& name) : file_(path), mapping_(file_.MapGuarded()) {
  Header header{};
  Require(file_.size() >= sizeof header, "it is truncated");
  Require(mapping_ != nullptr, "it cannot be mapped");
  file_.Read(0, std::as_writable_bytes(std::span(&header, 1)));
  Require(header.name == name && header.size == file_.size() && header.count <= header.size / sizeof(Entry),
          "it is truncated or damaged");
  entries_.resize(header.count);
  file_.Read(sizeof header, std::as_writable_bytes(std::span(entries_)));
  Require(DigestOf(std::as_bytes(std::span(entries_))) == header.entries, "its list of tensors is damaged");
  Require(file_.CurrentStamp() == file_.stamp(), "it has changed while it was read");
  for (const Entry& entry : entries_) by_content_.emplace(entry.content, &entry);
}

bool WeightFile::Verify(const Context& context) const {
  return IsPadded(file_, IndexBytes(entries_.size())) && std::ranges::all_of(by_content_, [&](const auto& item) {
           const Entry& entry = *item.second;
           return DigestOf(file_, entry.offset, entry.bytes, context) == entry.content &&
                  IsPadded(file_, entry.offset + entry.bytes);
         });
}

const WeightFile::Entry* WeightFile::FindKey(const Digest& key) const {
  const auto found = std::ranges::lower_bound(entries_, key, {}, &Entry::key);
  return found != entries_.end() && found->key == key ? &*found : nullptr;
}

const WeightFile::Entry* WeightFile::FindContent(const Digest& content) const {
  const auto found = by_content_.find(content);
  return found != by_content_.end() ? found->second : nullptr;
}

Tensor WeightFile::View(const Entry& entry, const Entry& like) const {
  return Tensor::Borrow(static_cast<DataType>(like.type), Shape(like.dims.begin(), like.dims.begin() + like.rank),
                        mapping_.get() + entry.offset, shared_from_this());
}

}  // namespace ortolan
