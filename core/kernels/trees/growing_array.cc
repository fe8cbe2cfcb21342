#include "kernels/trees/growing_array.h"

#include <algorithm>

#include "base/memory/page_allocator.h"

namespace ortolan {

void GrowingBytes::Unmap::operator()(std::byte* block) const {
  PageAllocator<std::byte>::deallocate(block, kBlockBytes);
}

void GrowingBytes::AddBlock() {
  std::unique_ptr<std::byte, Unmap> block(PageAllocator<std::byte>::allocate(kBlockBytes));
  blocks_.push_back(std::move(block));
}

void GrowingBytes::Drain(FunctionRef<void(std::span<const std::byte>)> visit) && {
  for (auto& block : blocks_) {
    const size_t count = std::min(size_, kBlockBytes);
    visit({block.get(), count});
    size_ -= count;
    block.reset();
  }
}

}  // namespace ortolan
