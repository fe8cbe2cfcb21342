// The runtime's calls for devices and memory, as NVIDIA's header declares them, on a machine of two GPUs.

#include <sanitizer/asan_interface.h>
#include <unistd.h>

#include <bit>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "device.h"
#include "machine.h"

struct CUmemPoolHandle_st {
  int device;
  long long blocks = 0;
};

namespace emulation {
namespace {

// Few, so that small problems are divided as large ones are on a GPU.
constexpr int kMultiprocessors = 3;
constexpr size_t kAlignment = 256, kLargestBlock = size_t{1} << 32;

struct Block {
  size_t bytes;
  cudaMemPool_t pool;
  bool freed = false;
};

struct Machine {
  std::recursive_mutex mutex;
  std::map<const char*, Block> blocks;
  std::map<const void*, size_t> shared_limits;
  std::map<std::string, long long> counts;
  std::string sabotaged;
  long long calls_to_spare = 0;
  pid_t driver_process = 0;
};

Machine& State() {
  static auto* const machine = new Machine;
  return *machine;
}

thread_local int current_device = -1;

// The device whose block holds these bytes, or -1.
int DeviceOf(const void* start, size_t bytes) {
  const std::scoped_lock lock(State().mutex);
  const auto* first = static_cast<const char*>(start);
  auto found = State().blocks.upper_bound(first);
  if (found == State().blocks.begin()) return -1;
  const auto& [base, block] = *--found;
  return !block.freed && first + bytes <= base + block.bytes ? block.pool->device : -1;
}

// A context is the number of its device, plus one.
int GetContext(void** context) {
  *context = std::bit_cast<void*>(intptr_t{current_device + 1});
  return cudaSuccess;
}

int SetContext(void* context) {
  current_device = static_cast<int>(std::bit_cast<intptr_t>(context)) - 1;
  return cudaSuccess;
}

}  // namespace

void Abort(const char* reason) {
  std::fprintf(stderr, "CUDA emulation: %s\n", reason);
  std::abort();
}

std::recursive_mutex& Mutex() { return State().mutex; }

int CurrentDevice() { return current_device; }

void Expose(bool exposed) {
  for ([[maybe_unused]] const auto& [base, block] : State().blocks) {
    if (exposed) ASAN_UNPOISON_MEMORY_REGION(base, block.bytes);
    if (!exposed) ASAN_POISON_MEMORY_REGION(base, block.bytes);
  }
}

bool OnCurrentDevice(const void* start, size_t bytes) { return DeviceOf(start, bytes) == current_device; }

bool Sabotaged(const char* call) {
  const std::scoped_lock lock(State().mutex);
  Count(call);
  return State().sabotaged == call && State().calls_to_spare-- == 0;
}

void Count(const char* what, long long amount) {
  const std::scoped_lock lock(State().mutex);
  State().counts[what] += amount;
}

cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel, size_t argument_bytes,
                   std::function<void()> thread) {
  const std::scoped_lock lock(State().mutex);
  if (Sabotaged("cudaLaunchKernelEx")) return cudaErrorLaunchOutOfResources;
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (grid.y * grid.z * block.y * block.z != 1) Abort("only grids and blocks of one axis are emulated");
  if (grid.x == 0 || grid.x > INT_MAX || block.x == 0 || block.x > kMostThreads) return cudaErrorInvalidConfiguration;
  const size_t shared = config.dynamicSmemBytes;
  const size_t limit = State().shared_limits.try_emplace(kernel, kSharedWithoutAsking).first->second;
  if (shared > limit || argument_bytes > kMostArgumentBytes) return cudaErrorInvalidValue;
  return Enqueue(config.stream, [=, thread = std::move(thread)] { RunGrid(grid, block, shared, thread); });
}

}  // namespace emulation

using namespace emulation;

extern "C" {

// For tests: makes one call fail, after that many more of its kind; and tells a count.
void EmulationSabotage(const char* call, long long spared) {
  const std::scoped_lock lock(State().mutex);
  State().sabotaged = call;
  State().calls_to_spare = spared;
}

long long EmulationCount(const char* what) {
  const std::scoped_lock lock(State().mutex);
  return State().counts[what];
}

const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "cudaErrorMemoryAllocation" : "an emulated error";
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "the emulation refused";
}

// It starts the driver, which does not work in a child of fork.
cudaError_t cudaGetDeviceCount(int* count) {
  const std::scoped_lock lock(State().mutex);
  if (State().driver_process == 0) State().driver_process = getpid();
  if (State().driver_process != getpid()) return cudaErrorInitializationError;
  *count = Setting("EMULATED_DEVICES", kDevices);
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

// Since CUDA 12 this creates the device's context, which takes hundreds of megabytes there.
cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current_device = device;
  Count(("uses of device " + std::to_string(device)).c_str());
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  const std::string_view name = symbol;
  *function = name == "cuCtxGetCurrent"   ? reinterpret_cast<void*>(GetContext)
              : name == "cuCtxSetCurrent" ? reinterpret_cast<void*>(SetContext)
                                          : nullptr;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = Setting("EMULATED_CAPABILITY", 86) / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = Setting("EMULATED_CAPABILITY", 86) % 10; break;
    case cudaDevAttrMemoryPoolsSupported: *value = 1; break;
    case cudaDevAttrMultiProcessorCount: *value = kMultiprocessors; break;
    default: return cudaErrorInvalidValue;
  }
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  const std::scoped_lock lock(State().mutex);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > kMostShared) return cudaErrorInvalidValue;
  State().shared_limits[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (properties->allocType != cudaMemAllocationTypePinned || properties->location.type != cudaMemLocationTypeDevice) {
    return cudaErrorInvalidValue;
  }
  *pool = new CUmemPoolHandle_st{properties->location.id};
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr attribute, void* /*value*/) {
  return attribute == cudaMemPoolAttrReleaseThreshold ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, size_t /*kept*/) { return cudaSuccess; }

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  if (pool->blocks != 0) Abort("device memory was never freed");
  delete pool;
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  const std::scoped_lock lock(State().mutex);
  if (pool->device != current_device) Abort("the pool of another device was used");
  RequireUncaptured(stream);
  if (Sabotaged("cudaMallocFromPoolAsync") || bytes > kLargestBlock || posix_memalign(data, kAlignment, bytes) != 0) {
    return cudaErrorMemoryAllocation;
  }
  std::memset(*data, 0xFF, bytes);  // NaN, in either width.
  ASAN_POISON_MEMORY_REGION(*data, bytes);
  State().blocks[static_cast<char*>(*data)] = {bytes, pool};
  ++pool->blocks;
  Count("bytes in use", static_cast<long long>(bytes));
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  const std::scoped_lock lock(State().mutex);
  RequireUncaptured(stream);
  const auto found = State().blocks.find(static_cast<char*>(data));
  if (found == State().blocks.end() || std::exchange(found->second.freed, true)) return cudaErrorInvalidValue;
  Count("bytes in use", -static_cast<long long>(found->second.bytes));
  return Enqueue(stream, [found, data] {
    --found->second.pool->blocks;
    std::memset(data, 0xFF, found->second.bytes);  // As if it had been reused.
    State().blocks.erase(found);
    std::free(data);
  });
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  if (Sabotaged("cudaMemsetAsync") || !OnCurrentDevice(data, bytes)) return cudaErrorInvalidValue;
  return Enqueue(stream, [=] { std::memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const int to_place = kind == cudaMemcpyDeviceToHost ? -1 : current_device;
  const int from_place = kind == cudaMemcpyHostToDevice ? -1 : current_device;
  if (Sabotaged("cudaMemcpyAsync") || DeviceOf(to, bytes) != to_place || DeviceOf(from, bytes) != from_place) {
    return cudaErrorInvalidValue;
  }
  if (to_place < 0 || from_place < 0) RequireUncaptured(stream);
  Count(to_place < 0     ? "bytes to the host"
        : from_place < 0 ? "bytes to the device"
                         : "bytes copied",
        static_cast<long long>(bytes));
  return Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                cudaStream_t stream) {
  if (DeviceOf(to, bytes) != to_device || DeviceOf(from, bytes) != from_device) return cudaErrorInvalidValue;
  return Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

}  // extern "C"
