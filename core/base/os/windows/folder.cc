#include "base/os/folder.h"

#include <windows.h>

#include <algorithm>

#include "base/os/os.h"
#include "base/os/windows/text.h"

namespace ortolan {

std::string UserCacheFolder() { return os::Variable("LOCALAPPDATA"); }

void MakeFolders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    CreateDirectoryW(Widen(path.substr(0, end = path.find_first_of("/\\", end + 1))).c_str(), nullptr);
  }
}

std::vector<FolderEntry> ListFiles(const std::string& folder) {
  const auto join = [](DWORD high, DWORD low) { return uint64_t{high} << 32 | low; };
  const auto nanoseconds = [&](const FILETIME& time) {
    constexpr uint64_t kTicksBefore1970 = 116'444'736'000'000'000;
    return static_cast<int64_t>((join(time.dwHighDateTime, time.dwLowDateTime) - kTicksBefore1970) * 100);
  };
  std::vector<FolderEntry> files;
  WIN32_FIND_DATAW found;
  const HANDLE listing = FindFirstFileW(Widen(folder + "\\*").c_str(), &found);
  if (listing == INVALID_HANDLE_VALUE) return files;
  do {
    if ((found.dwFileAttributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT)) != 0) continue;
    files.push_back({Narrow(found.cFileName), join(found.nFileSizeHigh, found.nFileSizeLow),
                     std::max(nanoseconds(found.ftLastAccessTime), nanoseconds(found.ftLastWriteTime))});
  } while (FindNextFileW(listing, &found));
  FindClose(listing);
  return files;
}

bool PathExists(const std::string& path) { return GetFileAttributesW(Widen(path).c_str()) != INVALID_FILE_ATTRIBUTES; }

bool IsReadableByAll(const std::string& /*path*/) { return false; }

void RemoveFile(const std::string& path) { DeleteFileW(Widen(path).c_str()); }

LockFile::LockFile(std::string path) : path_(std::move(path)) {
  const HANDLE handle = CreateFileW(Widen(path_).c_str(), GENERIC_WRITE, /*dwShareMode=*/0, nullptr, OPEN_ALWAYS,
                                    FILE_FLAG_DELETE_ON_CLOSE, nullptr);
  taken_by_another_ = handle == INVALID_HANDLE_VALUE && GetLastError() == ERROR_SHARING_VIOLATION;
  handle_ = reinterpret_cast<intptr_t>(handle);
}

LockFile::~LockFile() {
  if (handle_ != -1) CloseHandle(reinterpret_cast<HANDLE>(handle_));
}

}  // namespace ortolan
