#include "onnx/external_data.h"

#include <algorithm>

#include "base/error.h"

namespace ortolan::onnx {
namespace {

constexpr std::string_view kSeparators = "/\\";

std::string FolderOf(const std::string& path) {
  const size_t last = path.find_last_of(kSeparators);
  return last == std::string::npos ? "." : path.substr(0, last + 1);
}

bool ClimbsOut(std::string_view location) {
  for (int depth = 0; !location.empty();) {
    const std::string_view part = location.substr(0, location.find_first_of(kSeparators));
    depth += part == ".." ? -1 : static_cast<int>(!part.empty() && part != ".");
    if (depth < 0) return true;
    location.remove_prefix(std::min(location.size(), part.size() + 1));
  }
  return false;
}

bool Within(const std::string& path, const std::string& folder) {
  const std::optional<std::string> real = ResolvePath(folder);
  return real && path.starts_with(real->ends_with('/') ? *real : *real + '/');
}

const Bytes* FindInMemory(const ModelSource& source, const std::string& location) {
  const std::string bare = location.starts_with("./") ? location.substr(2) : location;
  for (const std::string& spelling : {bare, "./" + bare}) {
    if (const auto found = source.external_data.find(spelling); found != source.external_data.end())
      return &found->second;
  }
  return nullptr;
}

}  // namespace

Extent ExternalData::Find(const Place& place, uint64_t bytes) {
  Require(place.length.value_or(bytes) == bytes, "its size needs {} bytes, but its external data has a length of {}",
          bytes, place.length.value_or(0));
  const Bytes* in_memory = FindInMemory(source_, place.location);
  const uint64_t size = in_memory != nullptr ? in_memory->view.size() : Open(place.location).size();
  Require(place.offset <= size && bytes <= size - place.offset,
          "its data file {} is truncated: it has {} bytes, and {} are needed from byte {} on", Quoted{place.location},
          size, bytes, place.offset);
  if (in_memory != nullptr) return {.memory = in_memory->view.subspan(place.offset)};
  return {open_file_.get(), place.offset};
}

const File& ExternalData::Open(const std::string& location) {
  if (open_file_ == nullptr || location != open_location_) {
    open_file_ = std::make_shared<File>(Confine(location));
    open_location_ = location;
    if (listed_.insert(location).second) files_.push_back(open_file_->stamp());
  }
  return *open_file_;
}

void RequireWithinFolder(const std::string& location) {
  Require(!location.empty() && location.find('\0') == std::string::npos, "{} cannot name its data file",
          Quoted{location});
  const bool absolute = kSeparators.find(location[0]) != std::string_view::npos || location.find(':') == 1;
  Require(!absolute && !ClimbsOut(location), "its data file {} is outside the model's folder, which is not allowed",
          Quoted{location});
}

std::string ExternalData::Confine(const std::string& location) const {
  RequireWithinFolder(location);
  Require(
      source_.data_folder || source_.path,
      "its data is in the file {}, but a model given as bytes has no folder: load it by its path, or pass that data",
      Quoted{location});
  const std::string folder = source_.data_folder.value_or(FolderOf(source_.path.value_or("")));
  const std::optional<std::string> path = ResolvePath(folder + "/" + location);
  if (!path) Fail(ErrorCode::kNoSuchFile, "its data file {} is missing from {}", Quoted{location}, Quoted{folder});
  // In the Hugging Face cache, the model and its data are both symbolic links into one other folder, so that is
  // allowed.
  const std::optional<std::string> model = source_.path ? ResolvePath(*source_.path) : std::nullopt;
  Require(Within(*path, folder) || (model && Within(*path, FolderOf(*model))),
          "its data file {} is a link to {}, outside the model's folder, which is not allowed", Quoted{location},
          Quoted{*path});
  return *path;
}

}  // namespace ortolan::onnx
