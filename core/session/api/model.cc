#include "onnx/model.h"

#include "base/error.h"

namespace ortolan {

std::string ToString(const DeclaredType& type) { return Format("{}", type); }

void RequireUnchanged(std::span<const FileStamp> files) {
  try {
    for (const FileStamp& file : files) {
      if (file != FileStamp(File(file.path).stamp())) Refuse("{} has changed since it was loaded", Quoted{file.path});
    }
  } catch (const Error& error) {
    Fail(ErrorCode::kFail, "cannot rebuild the session: {}", error.message());
  }
}

}  // namespace ortolan
