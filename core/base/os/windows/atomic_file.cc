#include "base/os/atomic_file.h"

#include <windows.h>

#include <algorithm>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/os/file.h"
#include "base/os/windows/text.h"

namespace ortolan {

// A new file inherits its folder's permissions on Windows, so `like` is not used.
AtomicFile::AtomicFile(const std::string& path, const std::string& /*like*/)
    : path_(path), target_(ResolvePath(path).value_or(path)) {
  Require(path.find('\0') == std::string::npos, "the path {} holds a null character", Quoted{path});
  const bool is_device = path.starts_with(R"(\\.\)");
  const std::string folder = target_.substr(0, target_.find_last_of("/\\") + 1);
  if (!is_device) draft_ = Format("{}.ortolan-{}.part", folder, std::random_device()());
  const HANDLE handle = CreateFileW(Widen(is_device ? path : draft_).c_str(), GENERIC_WRITE, 0, nullptr,
                                    is_device ? OPEN_EXISTING : CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (handle == INVALID_HANDLE_VALUE) FailWithLastError();
  handle_ = reinterpret_cast<intptr_t>(handle);
}

AtomicFile::AtomicFile(const std::string& path, Readers /*readers*/) : AtomicFile(path) {}

AtomicFile::~AtomicFile() {
  if (handle_ != -1) CloseHandle(reinterpret_cast<HANDLE>(handle_));
  if (!draft_.empty()) DeleteFileW(Widen(draft_).c_str());
}

void AtomicFile::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto wanted = static_cast<DWORD>(std::min<size_t>(bytes.size(), 1 << 30));
    DWORD count = 0;
    if (!WriteFile(reinterpret_cast<HANDLE>(handle_), bytes.data(), wanted, &count, nullptr)) FailWithLastError();
    bytes.remove_prefix(count);
  }
}

void AtomicFile::Flush() {
  if (!draft_.empty() && !FlushFileBuffers(reinterpret_cast<HANDLE>(handle_))) FailWithLastError();
}

void AtomicFile::Commit() {
  if (draft_.empty()) return;
  CloseHandle(reinterpret_cast<HANDLE>(std::exchange(handle_, -1)));
  const std::wstring target = Widen(target_), draft = Widen(draft_);
  // ReplaceFileW keeps the old file's access control list, but needs an old file.
  const bool exists = GetFileAttributesW(target.c_str()) != INVALID_FILE_ATTRIBUTES;
  const BOOL done = exists ? ReplaceFileW(target.c_str(), draft.c_str(), nullptr, 0, nullptr, nullptr)
                           : MoveFileExW(draft.c_str(), target.c_str(), 0);
  if (!done) FailWithLastError();
  draft_.clear();
}

void AtomicFile::FailWithLastError() const {
  const std::string reason = std::system_category().message(static_cast<int>(GetLastError()));
  Fail(ErrorCode::kFail, "cannot write {}: {}", Quoted{path_}, reason);
}

}  // namespace ortolan
