#include "ortolan/shared_library.h"

#include <windows.h>

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "base/os/windows/text.h"

namespace ortolan {

SharedLibrary::SharedLibrary(const std::string& path) {
  std::wstring wide = Widen(path);
  std::ranges::replace(wide, L'/', L'\\');
  // What it depends on is looked for beside it, and never in the working folder.
  handle_ = LoadLibraryExW(wide.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (handle_ != nullptr) return;
  const std::string reason = std::system_category().message(static_cast<int>(GetLastError()));
  Fail(ErrorCode::kFail, "cannot load {}: {}", Quoted{path}, reason);
}

SharedLibrary::~SharedLibrary() {
  if (handle_ != nullptr) FreeLibrary(static_cast<HMODULE>(handle_));
}

void* SharedLibrary::Find(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

std::string SharedLibrary::PathBesideSelf(const std::string& name) {
  constexpr DWORD kByAddress = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  constexpr DWORD kLongestPath = 32768;
  HMODULE self = nullptr;
  if (GetModuleHandleExW(kByAddress, reinterpret_cast<LPCWSTR>(&PathBesideSelf), &self) == 0) return "";
  std::wstring path(kLongestPath, L'\0');
  path.resize(GetModuleFileNameW(self, path.data(), kLongestPath));
  const size_t slash = path.rfind(L'\\');
  return slash == std::wstring::npos ? "" : Format("{}\\{}.dll", Narrow(path.substr(0, slash)), name);
}

}  // namespace ortolan
