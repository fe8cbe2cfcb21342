#include "onnx/saver.h"

#include <optional>

#include "base/error.h"
#include "base/integer.h"
#include "base/os/atomic_file.h"
#include "onnx/external_data.h"
#include "onnx/writer.h"

namespace ortolan {
namespace {

using Place = onnx::ExternalData::Place;

constexpr uint64_t kLargestMessage = INT32_MAX;

void WriteInPieces(AtomicFile& file, std::string_view bytes, StopToken& stop) {
  constexpr size_t kBytesBetweenStops = size_t{16} << 20;
  for (size_t done = 0; done < bytes.size(); done += kBytesBetweenStops) {
    stop.ThrowIfRequested();
    file.Write(bytes.substr(done, kBytesBetweenStops));
  }
}

// Slightly too large, since it includes the entries that locate external data.
uint64_t SizeAsOneFile(const Signature& signature, const Graph& graph) {
  uint64_t elements = 0;
  const std::string rest = WriteModel(signature, graph, [&](std::string_view bytes) {
    elements += bytes.size();
    return Place{.length = bytes.size()};
  });
  return rest.size() + elements;
}

size_t StartOfName(const std::string& path) { return path.find_last_of("/\\") + 1; }

// A canonical form of a path, whether or not its file exists.
std::string CanonicalPath(const std::string& path) {
  const size_t name = StartOfName(path);
  const std::string folder = path.substr(0, name) + ".";
  return ResolvePath(path).value_or(ResolvePath(folder).value_or(folder) + "/" + path.substr(name));
}

// The original may be replaced as a whole. If only its data file were replaced, it would load with wrong weights.
void RequireOriginalSpared(const Signature& signature, const std::string& model_path, const std::string& path) {
  const bool in_place = signature.has_own_file && CanonicalPath(signature.files[0].path) == CanonicalPath(model_path);
  if (in_place) return;
  for (const File::Stamp& file : signature.files) {
    Require(CanonicalPath(file.path) != CanonicalPath(path), "that would overwrite {}, which the original model needs",
            Quoted{path});
  }
}

}  // namespace

void SaveModel(const Signature& signature, const Graph& graph, const SaveTarget& target, StopToken& stop) {
  const std::string& path = target.path;
  RequireOriginalSpared(signature, path, path);
  std::string location = target.data_location;
  if (location.empty() && SizeAsOneFile(signature, graph) > kLargestMessage) {
    location = path.substr(StartOfName(path)) + ".data";
  }
  const std::string data_path = path.substr(0, StartOfName(path)) + location;
  if (!location.empty()) {
    onnx::RequireWithinFolder(location);
    Require(CanonicalPath(data_path) != CanonicalPath(path), "its data file {} is the model itself", Quoted{location});
    RequireOriginalSpared(signature, path, data_path);
  }

  AtomicFile model_file(path);
  std::optional<AtomicFile> data_file;
  uint64_t end = 0;
  const std::string model = WriteModel(signature, graph, [&](std::string_view bytes) -> std::optional<Place> {
    if (location.empty() || bytes.empty() || bytes.size() < target.min_external_bytes) return std::nullopt;
    if (!data_file) data_file.emplace(data_path, path);
    // Readers map large tensors, which should therefore start on a page.
    const int64_t alignment = bytes.size() >= 1 << 20 ? 4096 : 64;
    const uint64_t offset = CeilDivide(static_cast<int64_t>(end), alignment) * alignment;
    data_file->Write(std::string(offset - end, '\0'));
    WriteInPieces(*data_file, bytes, stop);
    end = offset + bytes.size();
    return Place{location, offset, bytes.size()};
  });
  Require(model.size() <= kLargestMessage, "it has {} besides its external data, and ONNX allows 2 GiB",
          ByteCount{model.size()});
  WriteInPieces(model_file, model, stop);
  model_file.Flush();
  if (data_file) {
    data_file->Flush();
    data_file->Commit();
  }
  model_file.Commit();
}

}  // namespace ortolan
