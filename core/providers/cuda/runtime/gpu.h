#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "base/shelf.h"
#include "providers/cuda/runtime/blas.h"
#include "providers/cuda/runtime/check.h"
#include "runtime/device.h"

namespace ortolan::cuda {

class Stream;

// Makes a device the thread's current one, and then restores the choice that other libraries may have made.
class DeviceScope {
 public:
  explicit DeviceScope(int id);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int id_, previous_ = 0;
};

// Owns something that the runtime made.
template <auto kDestroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    Warn(kDestroy(handle), "release a stream or a pool");
  }
};
using StreamHandle = std::unique_ptr<CUstream_st, Destroyer<cudaStreamDestroy>>;
using PoolHandle = std::unique_ptr<CUmemPoolHandle_st, Destroyer<cudaMemPoolDestroy>>;

// A stream, and memory that is taken and given back in its order: a block may be freed while kernels still wait to use
// it.
class Queue final : public Allocator {
 public:
  Queue(const Device& device, cudaMemPool_t pool);

  cudaStream_t get() const { return stream_.get(); }
  void Wait() const;

  void* Allocate(size_t bytes) override;
  void Free(void* block, size_t bytes) noexcept override;
  const Device* device() const override { return &device_; }

 private:
  const Device& device_;
  cudaMemPool_t pool_;
  StreamHandle stream_;
};

// One device, for all sessions. Whoever calls it, or destroys it or its tensors, holds a DeviceScope.
class Gpu final : public Device {
 public:
  static constexpr int kDlpackType = 2;

  // Throws unless the kernels can run on that device.
  static void RequireUsable(int id);

  Gpu(int id, const Blas& blas);
  ~Gpu() override;

  const Blas& blas() const { return blas_; }
  cudaMemPool_t pool() const { return pool_.get(); }
  int multiprocessors() const { return multiprocessors_; }
  Shelf<Stream>& idle_streams() { return *idle_streams_; }

  // Any stream may use these at once. A block is freed only when none does any more.
  void* AllocateBytes(size_t bytes) const;
  void FreeBytes(void* block, size_t bytes) const noexcept { queue_->Free(block, bytes); }
  // A place is a device's id, or negative for the host.
  void CopyBytes(void* to, int to_place, const void* from, int from_place, size_t bytes) const;

  Tensor Allocate(DataType type, Shape shape) const override;
  Tensor Borrow(DataType type, Shape shape, const void* data) const override;
  void Copy(const Tensor& from, Tensor to) const override;

  // Gives the memory that nothing uses back to the driver.
  void Trim();

 private:
  const Blas& blas_;
  int multiprocessors_;
  PoolHandle pool_;
  std::unique_ptr<Queue> queue_;
  std::unique_ptr<Shelf<Stream>> idle_streams_;
};

}  // namespace ortolan::cuda
