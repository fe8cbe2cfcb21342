#pragma once

// What the parts of the emulation share. It is stricter than a GPU where that finds faults: see docs/cuda.md.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>

namespace emulation {

// The limits of compute capability 7.5, which are the lowest of the GPUs that are supported.
inline constexpr unsigned kMostThreads = 1024;
inline constexpr size_t kSharedWithoutAsking = 48 << 10, kMostShared = 64 << 10, kMostArgumentBytes = 4096;

inline constexpr int kDevices = 2;

// A test describes another machine in variables of the environment.
inline int Setting(const char* name, int usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : usual;
}

// Guards all of the machine's state.
std::recursive_mutex& Mutex();

// That of the thread's context, or -1 if it has none.
int CurrentDevice();

// Ends the process: the provider has done what a GPU might punish silently, or only now and then.
[[noreturn]] void Abort(const char* reason);

// Queues work, which is not done before the stream is awaited. The stream must be one of the current device.
cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work);

// Ends the process if the stream is being captured: a graph would keep an address that the call does not.
void RequireUncaptured(cudaStream_t stream);

// Under ASan, the host can touch a device's memory only while the device is at work.
void Expose(bool exposed);

// Whether all of these bytes lie in one block of the current device.
bool OnCurrentDevice(const void* start, size_t bytes);

// Whether a test has asked for this call to fail.
bool Sabotaged(const char* call);
// Counts something that a test can ask about.
void Count(const char* what, long long amount = 1);

// Runs every thread of a grid.
void RunGrid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);

}  // namespace emulation
