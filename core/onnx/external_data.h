#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/os/file.h"
#include "onnx/model.h"
#include "onnx/wire.h"

namespace ortolan::onnx {

// The weights that a model keeps in other files. Reading is confined to the model's folder.
class ExternalData {
 public:
  struct Place {
    std::string location;
    uint64_t offset = 0;
    std::optional<uint64_t> length;
  };

  // Adds each file that it opens to `files`.
  ExternalData(const ModelSource& source, std::vector<File::Stamp>& files) : source_(source), files_(files) {}

  // Throws unless the place holds that many bytes. The result is valid until the next call.
  Extent Find(const Place& place, uint64_t bytes);

 private:
  const File& Open(const std::string& location);
  std::string Confine(const std::string& location) const;

  const ModelSource& source_;
  std::vector<File::Stamp>& files_;
  std::unordered_set<std::string> listed_;
  // Only one file is open at a time, since a model may have a file for each of thousands of tensors.
  std::string open_location_;
  std::shared_ptr<File> open_file_;
};

// Throws if a location is absolute or leads out of the model's folder. It looks only at the text, and follows no links.
void RequireWithinFolder(const std::string& location);

}  // namespace ortolan::onnx
