#pragma once

#include <string>
#include <utility>

namespace ortolan {

// A shared library that stays loaded while this object lives. Its symbols are not made global. Paths are UTF-8 on
// Windows.
class SharedLibrary {
 public:
  // A name without a folder is looked for where the system keeps libraries. Throws with the system's reason.
  explicit SharedLibrary(const std::string& path);
  SharedLibrary(const SharedLibrary&) = delete;
  SharedLibrary& operator=(const SharedLibrary&) = delete;
  ~SharedLibrary();

  // Null if it exports no such symbol.
  void* Find(const char* name) const;
  // Keeps the library loaded after this object is gone, and gives the system's handle.
  void* Abandon() { return std::exchange(handle_, nullptr); }

  // The path that a library called `name` would have beside the program or binding that this code is part of.
  static std::string PathBesideSelf(const std::string& name);

 private:
  void* handle_;
};

}  // namespace ortolan
