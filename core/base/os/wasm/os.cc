// It defines only what is called in a build without plug-ins, the cache, the profiler and the saving of models.

#include "base/os/os.h"

#include <emscripten/emscripten.h>

#include <cstdlib>

#include "base/memory/allocator.h"
#include "base/os/topology.h"
#include "base/os/wasm/host.h"

namespace ortolan::os {

std::string Variable(const char* /*name*/) { return {}; }

void WriteToStandardError(std::string_view text) { host::Log(text.data(), text.size()); }

bool FillRandom(std::span<std::byte> bytes) {
  host::Random(bytes.data(), bytes.size());
  return true;
}

int64_t CoarseMilliseconds() { return static_cast<int64_t>(emscripten_get_now()); }

int UsableCores() { return host::Cores(); }

std::vector<Core> PhysicalCores() {
  std::vector<Core> cores(UsableCores());
  for (int index = 0; Core& core : cores) core.processor = index++;
  return cores;
}

int CurrentCore() { return -1; }

void PreferProcessor(int /*processor*/) {}

// No memory is granted that cannot be filled, so malloc itself tells when the rest has run out.
uint64_t AvailableMemory() { return static_cast<uint64_t>(host::MostMemory()); }

int64_t CacheSize(int /*level*/) { return 0; }

void* MapPages(size_t bytes) {
  void* pages = nullptr;
  return posix_memalign(&pages, kAlignment, bytes) == 0 ? pages : nullptr;
}

void UnmapPages(void* pages, size_t /*bytes*/) { std::free(pages); }

void ReturnFreeMemory() {}  // A module's memory cannot shrink.

bool HasHugePages() { return false; }

std::thread StartThread(void (*body)(void*), void* argument) { return std::thread(body, argument); }

uint32_t ForkCount() { return 0; }

std::mutex& ProcessMutex() {
  [[clang::no_destroy]] static constinit std::mutex mutex;
  return mutex;
}

}  // namespace ortolan::os
