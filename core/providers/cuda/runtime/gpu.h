#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <mutex>
#include <vector>

#include "base/memory/object_pool.h"
#include "providers/cuda/runtime/blas.h"
#include "providers/cuda/runtime/check.h"
#include "runtime/device.h"

namespace ortolan::cuda {

class Stream;

// Makes a device the thread's current one, and then restores the context that other libraries may have chosen, or none.
class DeviceScope {
 public:
  explicit DeviceScope(int id);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  void* previous_ = nullptr;
};

// Owns something that the runtime made.
template <auto kDestroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    Warn(kDestroy(handle), "release a stream, a pool or a graph");
  }
};
using StreamHandle = std::unique_ptr<CUstream_st, Destroyer<cudaStreamDestroy>>;
using PoolHandle = std::unique_ptr<CUmemPoolHandle_st, Destroyer<cudaMemPoolDestroy>>;

// A stream, and memory that is taken and given back in its order: a block may be freed while kernels still wait to use
// it.
class Queue final : public Allocator {
 public:
  // `flags` are those of cudaStreamCreateWithFlags.
  Queue(const Device& device, cudaMemPool_t pool, unsigned flags);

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

  Gpu(int id, const Blas& blas);
  ~Gpu() override;

  const Blas& blas() const { return blas_; }
  cudaMemPool_t pool() const { return pool_.get(); }
  // As 75 for compute capability 7.5.
  int capability() const { return capability_; }
  int multiprocessors() const { return multiprocessors_; }
  ObjectPool<Stream>& idle_streams() { return *idle_streams_; }

  // Blocks for the caller, which any stream may use at once. The caller may lend one to a library that frees it while
  // its own streams have yet to read it, so a freed block is only retired, until the whole device has been awaited.
  void* AllocateBytes(size_t bytes);
  void FreeBytes(void* block, size_t bytes);
  // Waits for the device and frees the retired blocks, if there are enough of them.
  void ReclaimIfDue();
  // Waits for every stream of the process on this device.
  void Synchronize();
  // Waiting for the device would spoil the capture of a graph, so whoever captures one holds this.
  std::mutex& capture_mutex() { return capture_mutex_; }

  // A place is a device's id, or negative for the host.
  void CopyBytes(void* to, int to_place, const void* from, int from_place, size_t bytes) const;

  Tensor Allocate(DataType type, Shape shape) const override;
  Tensor Borrow(DataType type, Shape shape, const void* data) const override;
  void Copy(const Tensor& from, Tensor to) const override;

  // Gives the memory that nothing uses back to the driver.
  void Trim();

 private:
  void Reclaim(size_t least_bytes);

  const Blas& blas_;
  int capability_, multiprocessors_;
  PoolHandle pool_;
  std::unique_ptr<Queue> queue_;
  std::unique_ptr<ObjectPool<Stream>> idle_streams_;
  std::mutex capture_mutex_;

  std::mutex retired_mutex_;
  std::vector<void*> retired_;
  size_t retired_bytes_ = 0;
};

}  // namespace ortolan::cuda
