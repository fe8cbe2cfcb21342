#include "providers/cuda/runtime/gpu.h"

#include "base/error.h"
#include "providers/cuda/runtime/stream.h"

namespace ortolan::cuda {
namespace {

int AttributeOf(int device, cudaDeviceAttr attribute) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, device), "describe a device");
  return value;
}

// A pool of its own, since the default one's settings belong to the whole process.
PoolHandle MakePool(int device) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  cudaMemPool_t made = nullptr;
  Check(cudaMemPoolCreate(&made, &properties), "make a memory pool");
  PoolHandle pool(made);
  // Otherwise it would give all free memory back whenever a stream is awaited.
  uint64_t kept = UINT64_MAX;
  Check(cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &kept), "set up a memory pool");
  return pool;
}

int PlaceOf(const Tensor& tensor) { return tensor.device() != nullptr ? tensor.device()->id() : -1; }

}  // namespace

DeviceScope::DeviceScope(int id) : id_(id) {
  Check(cudaGetDevice(&previous_), "find the current device");
  // Even for the same device, since this also gives a new thread the context that cuBLAS expects.
  Check(cudaSetDevice(id), "choose a device");
}

DeviceScope::~DeviceScope() {
  if (previous_ != id_) Warn(cudaSetDevice(previous_), "restore the current device");
}

Queue::Queue(const Device& device, cudaMemPool_t pool) : device_(device), pool_(pool) {
  // Such a stream waits for the default one, on which PyTorch and others may still be writing its inputs.
  cudaStream_t made = nullptr;
  Check(cudaStreamCreateWithFlags(&made, cudaStreamDefault), "make a stream");
  stream_.reset(made);
}

void Queue::Wait() const { Check(cudaStreamSynchronize(get()), "finish its work"); }

void* Queue::Allocate(size_t bytes) {
  void* block = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&block, std::max<size_t>(bytes, 1), pool_, get());
  if (status != cudaSuccess) Check(status, Format("allocate {} on device {}", ByteCount{bytes}, device_.id()));
  return block;
}

void Queue::Free(void* block, size_t /*bytes*/) noexcept { Warn(cudaFreeAsync(block, get()), "free memory"); }

void Gpu::RequireUsable(int id) {
  const int major = AttributeOf(id, cudaDevAttrComputeCapabilityMajor);
  if (major < 8) {
    Fail(ErrorCode::kFail, "device {} has compute capability {}.{}, but 8.0 (Ampere) or newer is needed", id, major,
         AttributeOf(id, cudaDevAttrComputeCapabilityMinor));
  }
  if (AttributeOf(id, cudaDevAttrMemoryPoolsSupported) == 0) {
    Fail(ErrorCode::kFail, "the driver has no memory pools for device {}", id);
  }
}

Gpu::Gpu(int id, const Blas& blas)
    : Device("cuda", id, kDlpackType),
      blas_(blas),
      multiprocessors_(AttributeOf(id, cudaDevAttrMultiProcessorCount)),
      pool_(MakePool(id)),
      queue_(std::make_unique<Queue>(*this, pool())),
      idle_streams_(std::make_unique<Shelf<Stream>>()) {}

Gpu::~Gpu() {
  idle_streams_.reset();
  Warn(cudaStreamSynchronize(queue_->get()), "finish its work");
}

void* Gpu::AllocateBytes(size_t bytes) const {
  void* const block = queue_->Allocate(bytes);
  try {
    queue_->Wait();
  } catch (...) {
    FreeBytes(block, bytes);
    throw;
  }
  return block;
}

void Gpu::CopyBytes(void* to, int to_place, const void* from, int from_place, size_t bytes) const {
  if (bytes == 0) return;
  const cudaMemcpyKind kind = to_place < 0     ? cudaMemcpyDeviceToHost
                              : from_place < 0 ? cudaMemcpyHostToDevice
                                               : cudaMemcpyDeviceToDevice;
  Check(kind == cudaMemcpyDeviceToDevice && to_place != from_place
            ? cudaMemcpyPeerAsync(to, to_place, from, from_place, bytes, queue_->get())
            : cudaMemcpyAsync(to, from, bytes, kind, queue_->get()),
        "copy a tensor");
  queue_->Wait();
}

Tensor Gpu::Allocate(DataType type, Shape shape) const {
  Tensor tensor(type, std::move(shape), *queue_);
  queue_->Wait();
  return tensor;
}

Tensor Gpu::Borrow(DataType type, Shape shape, const void* data) const {
  return Tensor::Borrow(type, std::move(shape), data, nullptr, this);
}

void Gpu::Copy(const Tensor& from, Tensor to) const {
  CopyBytes(to.raw(), PlaceOf(to), from.raw(), PlaceOf(from), from.bytes());
}

void Gpu::Trim() {
  while (idle_streams_->Take() != nullptr) {
  }
  // A pool keeps what it does not yet know to be free.
  queue_->Wait();
  Check(cudaMemPoolTrimTo(pool(), 0), "give memory back");
}

}  // namespace ortolan::cuda
