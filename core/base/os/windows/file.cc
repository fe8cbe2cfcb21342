#include "base/os/file.h"

#include <windows.h>

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "base/os/windows/text.h"

namespace ortolan {
namespace {

HANDLE Open(const std::string& path, DWORD access, DWORD flags) {
  constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  return CreateFileW(Widen(path).c_str(), access, kShareAll, nullptr, OPEN_EXISTING, flags, nullptr);
}

std::string Explain(DWORD reason) { return std::system_category().message(static_cast<int>(reason)); }

File::Stamp StampOf(const std::string& path, const BY_HANDLE_FILE_INFORMATION& status) {
  const auto join = [](DWORD high, DWORD low) { return uint64_t{high} << 32 | low; };
  const uint64_t ticks = join(status.ftLastWriteTime.dwHighDateTime, status.ftLastWriteTime.dwLowDateTime);
  return {{path, join(status.nFileSizeHigh, status.nFileSizeLow), static_cast<int64_t>(ticks * 100)},
          status.dwVolumeSerialNumber,
          join(status.nFileIndexHigh, status.nFileIndexLow)};
}

}  // namespace

File::File(const std::string& path) {
  Require(path.find('\0') == std::string::npos, "the path {} holds a null character", Quoted{path});
  const HANDLE handle = Open(path, GENERIC_READ, FILE_ATTRIBUTE_NORMAL);
  if (handle == INVALID_HANDLE_VALUE) {
    const DWORD reason = GetLastError();
    if (reason == ERROR_FILE_NOT_FOUND || reason == ERROR_PATH_NOT_FOUND) {
      Fail(ErrorCode::kNoSuchFile, "file {} does not exist", Quoted{path});
    }
    Fail(ErrorCode::kFail, "cannot open {}: {}", Quoted{path}, Explain(reason));
  }
  BY_HANDLE_FILE_INFORMATION status;
  if (!GetFileInformationByHandle(handle, &status)) {
    CloseHandle(handle);
    Refuse("{} is not a regular file", Quoted{path});
  }
  handle_ = reinterpret_cast<intptr_t>(handle);
  stamp_ = StampOf(path, status);
}

File::~File() { CloseHandle(reinterpret_cast<HANDLE>(handle_)); }

File::Stamp File::CurrentStamp() const {
  BY_HANDLE_FILE_INFORMATION status{};
  GetFileInformationByHandle(reinterpret_cast<HANDLE>(handle_), &status);
  return StampOf(stamp_.path, status);
}

// A program can set every one of a file's times.
bool File::MakeChangesVisible() const { return false; }

// Windows itself refuses to truncate a mapped file.
std::shared_ptr<const std::byte> File::MapGuarded() const { return Map(0, size()); }

void File::Read(uint64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    OVERLAPPED position{};
    position.Offset = static_cast<DWORD>(offset);
    position.OffsetHigh = static_cast<DWORD>(offset >> 32);
    const auto wanted = static_cast<DWORD>(std::min<size_t>(destination.size(), 1 << 30));
    DWORD count = 0;
    if (!ReadFile(reinterpret_cast<HANDLE>(handle_), destination.data(), wanted, &count, &position) || count == 0) {
      Fail(ErrorCode::kFail, "cannot read {}: {}", Quoted{stamp_.path}, Explain(GetLastError()));
    }
    offset += count;
    destination = destination.subspan(count);
  }
}

std::shared_ptr<const std::byte> File::Map(uint64_t offset, size_t length) const {
  constexpr uint64_t kGranularity = 64 << 10;
  const uint64_t start = offset / kGranularity * kGranularity;
  const HANDLE mapping = CreateFileMappingW(reinterpret_cast<HANDLE>(handle_), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (mapping == nullptr) return nullptr;
  void* view = MapViewOfFile(mapping, FILE_MAP_READ, static_cast<DWORD>(start >> 32), static_cast<DWORD>(start),
                             offset - start + length);
  CloseHandle(mapping);
  if (view == nullptr) return nullptr;
  return {static_cast<const std::byte*>(view) + (offset - start), [=](const std::byte*) { UnmapViewOfFile(view); }};
}

std::optional<std::string> ResolvePath(const std::string& path) {
  if (path.find('\0') != std::string::npos) return std::nullopt;
  const HANDLE handle = Open(path, 0, FILE_FLAG_BACKUP_SEMANTICS);
  if (handle == INVALID_HANDLE_VALUE) return std::nullopt;
  std::wstring wide(32768, L'\0');
  const DWORD length = GetFinalPathNameByHandleW(handle, wide.data(), static_cast<DWORD>(wide.size()), 0);
  CloseHandle(handle);
  if (length == 0 || length >= wide.size()) return std::nullopt;
  wide.resize(length);
  std::string resolved = Narrow(wide);
  std::ranges::replace(resolved, '\\', '/');
  if (resolved.starts_with("//?/UNC/")) return resolved.replace(0, 8, "//");
  return resolved.starts_with("//?/") ? resolved.substr(4) : resolved;
}

}  // namespace ortolan
