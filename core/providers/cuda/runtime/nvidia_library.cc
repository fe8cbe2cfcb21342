#include "providers/cuda/runtime/nvidia_library.h"

#include <optional>

#include "base/error.h"
#include "base/os/file.h"

namespace ortolan::cuda {

NvidiaLibrary::NvidiaLibrary(std::string file, std::string_view wheel) : file_(std::move(file)) {
  const std::string self = SharedLibrary::PathBesideSelf(""), folder = self.substr(0, self.rfind('/') + 1);
  const std::optional<std::string> in_wheel = wheel.empty() || folder.empty()
                                                  ? std::nullopt
                                                  : ResolvePath(Format("{}../nvidia/{}/lib/{}", folder, wheel, file_));
  library_ = std::make_unique<SharedLibrary>(in_wheel.value_or(file_));
}

void* NvidiaLibrary::Symbol(const char* name) const {
  void* const symbol = library_->Find(name);
  if (symbol == nullptr) Fail(ErrorCode::kFail, "{} lacks {}", file_, std::string_view(name));
  return symbol;
}

}  // namespace ortolan::cuda
