#include "kernels/trees/sections.h"

#include <algorithm>
#include <utility>

#include "base/integer.h"
#include "base/memory/allocator.h"

namespace ortolan {
namespace {

int64_t PaddedSize(const GrowingBytes& array) { return RoundUp(static_cast<int64_t>(array.size()), kAlignment); }

}  // namespace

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
