#include "base/os/os.h"

#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#include <windows.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <vector>

#include "base/os/windows/text.h"

namespace ortolan::os {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void WriteToStandardError(std::string_view text) {
  DWORD written = 0;
  WriteFile(GetStdHandle(STD_ERROR_HANDLE), text.data(), static_cast<DWORD>(text.size()), &written, nullptr);
}

std::FILE* OpenNewFile(const std::string& path) {
  // Older C runtimes lack the mode "x".
  const int descriptor = _wopen(Widen(path).c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY, _S_IREAD | _S_IWRITE);
  return descriptor < 0 ? nullptr : _fdopen(descriptor, "wb");
}

int64_t ProcessId() { return GetCurrentProcessId(); }

std::tm LocalTime(std::time_t time) {
  std::tm local{};
  localtime_s(&local, &time);
  return local;
}

int64_t CoarseMilliseconds() { return static_cast<int64_t>(GetTickCount64()); }

int UsableCores() {
  DWORD_PTR process = 0, system = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &process, &system) && process != system)
    return std::popcount(process);
  return std::max(1, static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)));
}

uint64_t AvailableMemory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  return GlobalMemoryStatusEx(&status) ? status.ullAvailPageFile : UINT64_MAX;
}

int64_t CacheSize(int level) {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return 0;
  for (const auto& part : parts) {
    if (part.Relationship == RelationCache && part.Cache.Level == level && part.Cache.Type != CacheInstruction) {
      return part.Cache.Size;
    }
  }
  return 0;
}

void* MapPages(size_t bytes) { return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void UnmapPages(void* pages, size_t /*bytes*/) { VirtualFree(pages, 0, MEM_RELEASE); }

void ReturnFreeMemory() {}

bool HasArmDotProduct() { return false; }

bool HasArmInt8Matrices() { return false; }

// Windows allocates their state when a thread first uses them.
bool RequestAmxTiles() { return true; }

bool HasHugePages() { return false; }

std::thread StartThread(void (*body)(void*), void* argument) { return std::thread(body, argument); }

uint32_t ForkCount() { return 0; }

std::mutex& ProcessMutex() {
  static std::mutex* const kMutex = new std::mutex;  // Never destroyed: here its destructor would run at exit.
  return *kMutex;
}

}  // namespace ortolan::os
