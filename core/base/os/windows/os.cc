#include "base/os/os.h"

#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "base/os/windows/system.h"

namespace ortolan::os {

// Not getenv, which gives the ANSI code page, and misses what a program has set through Windows, as Node does.
std::string Variable(const char* name) {
  const std::wstring wide_name = Widen(name);
  std::wstring value(GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0), L'\0');
  const DWORD length = GetEnvironmentVariableW(wide_name.c_str(), value.data(), static_cast<DWORD>(value.size()));
  return length < value.size() ? Narrow({value.data(), length}) : "";
}

// A console takes UTF-16, whatever its code page. A file or a pipe gets UTF-8.
void WriteToStandardError(std::string_view text) {
  const HANDLE stream = GetStdHandle(STD_ERROR_HANDLE);
  DWORD written = 0;
  if (DWORD mode = 0; GetConsoleMode(stream, &mode)) {
    const std::wstring wide = Widen(text);
    WriteConsoleW(stream, wide.data(), static_cast<DWORD>(wide.size()), &written, nullptr);
  } else {
    WriteFile(stream, text.data(), static_cast<DWORD>(text.size()), &written, nullptr);
  }
}

std::FILE* OpenNewFile(const std::string& path) {
  constexpr int kNewFile = _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY | _O_NOINHERIT;
  const int descriptor = _wopen(SystemPath(path).c_str(), kNewFile, _S_IREAD | _S_IWRITE);
  return descriptor < 0 ? nullptr : _fdopen(descriptor, "wb");
}

int64_t ProcessId() { return GetCurrentProcessId(); }

std::tm LocalTime(std::time_t time) {
  std::tm local{};
  localtime_s(&local, &time);
  return local;
}

bool FillRandom(std::span<std::byte> bytes) {
  std::random_device random;
  for (size_t at = 0; at < bytes.size(); at += sizeof(unsigned)) {
    const unsigned number = random();
    std::memcpy(bytes.data() + at, &number, std::min(sizeof number, bytes.size() - at));
  }
  return true;
}

int64_t CoarseMilliseconds() { return static_cast<int64_t>(GetTickCount64()); }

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

}  // namespace ortolan::os
