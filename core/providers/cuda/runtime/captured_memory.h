#pragma once

#include <vector>

#include "providers/cuda/runtime/gpu.h"

namespace ortolan::cuda {

// The memory of a captured run. A CUDA graph holds addresses, so no block goes back before the graph does.
class CapturedMemory final : public Allocator {
 public:
  explicit CapturedMemory(const Gpu& gpu) : gpu_(gpu) {}

  // A freed block serves later steps of the same run.
  void* Allocate(size_t bytes) override;
  void Free(void* block, size_t bytes) noexcept override;
  const Device* device() const override { return &gpu_; }

  // A copy of a dense tensor of the host, made now and for all replays.
  Tensor Constant(const Tensor& tensor);

 private:
  struct Block {
    Tensor memory;
    bool used;
  };

  const Gpu& gpu_;
  std::vector<Block> blocks_;
};

}  // namespace ortolan::cuda
