#include "base/os/file.h"

#include <array>
#include <climits>

#include "base/error.h"
#include "base/os/wasm/host.h"

namespace ortolan {

File::File(const std::string& path) : handle_(os::host::Open(path.data(), path.size())) {
  if (handle_ < 0) Fail(ErrorCode::kNoSuchFile, "file {} does not exist", Quoted{path});
  stamp_ = {{path, static_cast<uint64_t>(os::host::Size(handle_))}};
}

File::~File() = default;

File::Stamp File::CurrentStamp() const { return stamp_; }

void File::Read(uint64_t offset, std::span<std::byte> destination) const {
  if (os::host::Read(handle_, static_cast<double>(offset), destination.data(), destination.size())) return;
  Fail(ErrorCode::kFail, "cannot read {}: it was changed or removed meanwhile", Quoted{stamp_.path});
}

std::shared_ptr<const std::byte> File::Map(uint64_t /*offset*/, size_t /*length*/) const { return nullptr; }

std::optional<std::string> ResolvePath(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  const size_t length = os::host::Resolve(path.data(), path.size(), resolved.data(), resolved.size());
  if (length == 0) return std::nullopt;
  return std::string(resolved.data(), length);
}

}  // namespace ortolan
