#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ortolan/shared_library.h"

namespace ortolan::cuda {

// One of NVIDIA's libraries, loaded at run time. It stays loaded, as others may share it.
class NvidiaLibrary {
 public:
  // Looks in that folder of NVIDIA's wheels beside the package, if one is named, and then asks the system. Throws with
  // the system's reason.
  explicit NvidiaLibrary(std::string file, std::string_view wheel = "");
  NvidiaLibrary(const NvidiaLibrary&) = delete;
  NvidiaLibrary& operator=(const NvidiaLibrary&) = delete;
  ~NvidiaLibrary() { library_->Abandon(); }

  // Throws if it has no such function.
  template <class Function>
  void Find(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(Symbol(name));
  }

 private:
  void* Symbol(const char* name) const;

  std::string file_;
  std::unique_ptr<SharedLibrary> library_;
};

}  // namespace ortolan::cuda
