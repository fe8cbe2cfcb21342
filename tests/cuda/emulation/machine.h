#pragma once

// What the parts of the emulation share. It is stricter than a GPU where that finds faults: see docs/cuda.md.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>

namespace emulation {

// The limits of compute capability 8.6, which are the lowest from 8.0 on.
inline constexpr unsigned kMostThreads = 1024;
inline constexpr size_t kSharedWithoutAsking = 48 << 10, kMostShared = 99 << 10, kMostArgumentBytes = 4096;

// Ends the process: the provider has done what a GPU might punish silently, or only now and then.
[[noreturn]] void Abort(const char* reason);

// Queues work, which is not done before the stream is awaited. The stream must be one of the current device.
cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work);

// Whether all of these bytes lie in one block of the current device.
bool OnCurrentDevice(const void* start, size_t bytes);

// Whether a test has asked for this call to fail.
bool Sabotaged(const char* call);
// Counts something that a test can ask about.
void Count(const char* what, long long amount = 1);

// Runs every thread of a grid.
void RunGrid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);

}  // namespace emulation
