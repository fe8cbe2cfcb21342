#include "kernels/trees/sections.h"

#include <algorithm>
#include <utility>

#include "base/integer.h"
#include "base/memory/allocator.h"
#include "base/memory/memory_guard.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

int64_t PaddedSize(const GrowingBytes& array) { return RoundUp(static_cast<int64_t>(array.size()), kAlignment); }

}  // namespace

void GrowingBytes::Unmap::operator()(std::byte* block) const { os::UnmapPages(block, kBlockBytes); }

void GrowingBytes::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (size_ == blocks_.size() * kBlockBytes) {
      ClaimMemory(kBlockBytes);
      blocks_.emplace_back().reset(static_cast<std::byte*>(os::MapPages(kBlockBytes)));
      if (blocks_.back() == nullptr) RefuseBlock(kBlockBytes);
    }
    const size_t count = std::min(bytes.size(), kBlockBytes - size_ % kBlockBytes);
    std::copy_n(bytes.data(), count, At(size_));
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void GrowingBytes::Drain(FunctionRef<void(std::span<const std::byte>)> visit) && {
  for (auto& block : blocks_) {
    const size_t count = std::min(size_, kBlockBytes);
    visit({block.get(), count});
    size_ -= count;
    block.reset();
  }
}

int64_t Sections::Append(GrowingBytes array) {
  arrays_.push_back(std::move(array));
  return std::exchange(bytes_, bytes_ + PaddedSize(arrays_.back()));
}

void Sections::MoveTo(std::byte* to) && {
  for (GrowingBytes& array : arrays_) {
    std::byte* const end = to + PaddedSize(array);
    std::move(array).Drain([&](std::span<const std::byte> block) { to = std::copy_n(block.data(), block.size(), to); });
    std::fill(to, end, std::byte{0});
    to = end;
  }
}

}  // namespace ortolan
