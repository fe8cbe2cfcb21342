#include "ortolan/shared_library.h"

#include <dlfcn.h>

#ifdef __linux__
#include <link.h>
#endif

#include <cstring>

#include "base/error.h"
#include "base/os/file.h"

namespace ortolan {
namespace {

// dlopen maps a truncated library without complaint, and the process then dies of SIGBUS. So check its size first.
void RequireWhole([[maybe_unused]] const std::string& path) {
#ifdef __linux__
  const File file(path);
  ElfW(Ehdr) header{};
  if (file.size() >= sizeof(header)) file.Read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(ElfW(Phdr))) return;
  for (size_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment{};
    file.Read(header.e_phoff + i * sizeof(segment), std::as_writable_bytes(std::span(&segment, 1)));
    if (segment.p_offset + segment.p_filesz > file.size()) Fail(ErrorCode::kFail, "the file is cut short");
  }
#endif
}

void* Load(const std::string& path) {
  try {
    if (path.find('/') != std::string::npos) RequireWhole(path);
  } catch (const Error& error) {
    Fail(ErrorCode::kFail, "cannot load {}: {}", Quoted{path}, error.message());
  }
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) Fail(ErrorCode::kFail, "cannot load {}: {}", Quoted{path}, std::string_view(dlerror()));
  return handle;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& path) : handle_(Load(path)) {}

SharedLibrary::~SharedLibrary() {
  if (handle_ != nullptr) dlclose(handle_);
}

void* SharedLibrary::Find(const char* name) const { return dlsym(handle_, name); }

std::string SharedLibrary::PathBesideSelf(const std::string& name) {
  Dl_info self{};
  const bool found = dladdr(reinterpret_cast<void*>(&PathBesideSelf), &self) != 0 && self.dli_fname != nullptr;
  const std::string path = found ? self.dli_fname : "";
  const size_t slash = path.rfind('/');
  // The working folder is never searched, since anyone may have put files there.
  return slash == std::string::npos ? "" : Format("{}/lib{}.so", path.substr(0, slash), name);
}

}  // namespace ortolan
