#include "providers/cuda/runtime/captured_memory.h"

#include <algorithm>

namespace ortolan::cuda {

void* CapturedMemory::Allocate(size_t bytes) {
  Block* best = nullptr;
  for (Block& block : blocks_) {
    const bool fits = !block.used && block.memory.bytes() >= bytes;
    if (fits && (best == nullptr || block.memory.bytes() < best->memory.bytes())) best = &block;
  }
  if (best == nullptr) {
    best = &blocks_.emplace_back(gpu_.Allocate(DataType::kUint8, {std::max<int64_t>(bytes, 1)}), false);
  }
  best->used = true;
  return best->memory.raw();
}

void CapturedMemory::Free(void* block, size_t /*bytes*/) noexcept {
  std::ranges::find(blocks_, block, [](Block& each) -> void* { return each.memory.raw(); })->used = false;
}

Tensor CapturedMemory::Constant(const Tensor& tensor) {
  Tensor copy = blocks_.emplace_back(gpu_.Allocate(tensor.type(), tensor.shape()), true).memory;
  gpu_.Copy(tensor, copy);
  return copy;
}

}  // namespace ortolan::cuda
