#include "providers/cuda/runtime/gpu.h"

#include "base/error.h"
#include "providers/cuda/runtime/discovery.h"
#include "providers/cuda/runtime/stream.h"

namespace ortolan::cuda {
namespace {

// Retired blocks are reclaimed once they total this much, so that waiting for the device is rare. Each block counts as
// at least the second size, which bounds the length of the list.
constexpr size_t kMostRetiredBytes = size_t{64} << 20, kLeastCountedBytes = size_t{64} << 10;

// Uses the driver API, which can restore "no context". The runtime API can only select a device, creating a context.
struct ContextCalls {
  int (*get)(void** context);
  int (*set)(void* context);
};

const ContextCalls& Contexts() {
  const auto find = []<class Function>(Function*& function, const char* name) {
    void* found = nullptr;
    Check(cudaGetDriverEntryPointByVersion(name, &found, CUDART_VERSION / 1000 * 1000, cudaEnableDefault, nullptr),
          "reach its driver");
    if (found == nullptr) Fail(ErrorCode::kFail, "the NVIDIA driver lacks {}", std::string_view(name));
    function = reinterpret_cast<Function*>(found);
  };
  static const ContextCalls kCalls = [&] {
    ContextCalls calls{};
    find(calls.get, "cuCtxGetCurrent");
    find(calls.set, "cuCtxSetCurrent");
    return calls;
  }();
  return kCalls;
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

// The driver numbers its errors as the runtime does.
DeviceScope::DeviceScope(int id) {
  Check(static_cast<cudaError_t>(Contexts().get(&previous_)), "find the current context");
  Check(cudaSetDevice(id), "choose a device");
}

DeviceScope::~DeviceScope() {
  Warn(static_cast<cudaError_t>(Contexts().set(previous_)), "restore the current context");
}

Queue::Queue(const Device& device, cudaMemPool_t pool, unsigned flags) : device_(device), pool_(pool) {
  cudaStream_t made = nullptr;
  Check(cudaStreamCreateWithFlags(&made, flags), "make a stream");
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

Gpu::Gpu(int id, const Blas& blas)
    : Device("cuda", id, kDlpackType),
      blas_(blas),
      capability_(UsableCapability(id)),
      multiprocessors_(AttributeOf(id, cudaDevAttrMultiProcessorCount)),
      pool_(MakePool(id)),
      // Such a stream waits for the default one, on which PyTorch may still be writing what is to be copied.
      queue_(std::make_unique<Queue>(*this, pool(), cudaStreamDefault)),
      idle_streams_(std::make_unique<ObjectPool<Stream>>()) {}

Gpu::~Gpu() {
  idle_streams_.reset();
  if (!retired_.empty()) Warn(cudaDeviceSynchronize(), "finish its work");
  for (void* block : retired_) queue_->Free(block, 0);
  Warn(cudaStreamSynchronize(queue_->get()), "finish its work");
}

void* Gpu::AllocateBytes(size_t bytes) {
  ReclaimIfDue();
  void* const block = queue_->Allocate(bytes);
  try {
    queue_->Wait();
  } catch (...) {
    queue_->Free(block, bytes);
    throw;
  }
  return block;
}

void Gpu::FreeBytes(void* block, size_t bytes) {
  const std::scoped_lock lock(retired_mutex_);
  retired_.push_back(block);
  retired_bytes_ += std::max(bytes, kLeastCountedBytes);
}

void Gpu::ReclaimIfDue() { Reclaim(kMostRetiredBytes); }

void Gpu::Reclaim(size_t least_bytes) {
  std::unique_lock lock(retired_mutex_);
  if (retired_bytes_ < least_bytes) return;
  const std::vector<void*> blocks = std::exchange(retired_, {});
  retired_bytes_ = 0;
  lock.unlock();
  try {
    Synchronize();
  } catch (...) {
    for (void* block : blocks) FreeBytes(block, 0);
    throw;
  }
  for (void* block : blocks) queue_->Free(block, 0);
}

void Gpu::Synchronize() {
  const std::scoped_lock lock(capture_mutex_);
  Check(cudaDeviceSynchronize(), "finish its work");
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
  Reclaim(1);
  // The pool releases only memory whose frees have completed, so wait first.
  queue_->Wait();
  Check(cudaMemPoolTrimTo(pool(), 0), "give memory back");
}

}  // namespace ortolan::cuda
