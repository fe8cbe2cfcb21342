#pragma once

// Where a model comes from, and what it says about itself.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ortolan/data_type.h"

namespace ortolan {

// Memory that belongs to the caller. `owner`, which may be null, keeps it alive.
struct Bytes {
  std::span<const std::byte> view;
  std::shared_ptr<const void> owner;
};

// A model's path, or else its bytes. Paths are UTF-8 on Windows.
struct Model {
  std::optional<std::string> path;
  Bytes bytes;
};

// A type as a model declares it.
struct DeclaredType {
  enum Kind : uint8_t { kUndeclared, kTensor, kSparseTensor, kSequence, kMap, kOptional };

  struct Axis {
    std::optional<int64_t> size;  // Nothing for a free axis.
    std::string name;             // May be empty, as may the next.
    std::string denotation;
  };

  Kind kind = kUndeclared;
  DataType element = DataType::kUnknown;      // Of a tensor, or of a map's keys.
  std::optional<std::vector<Axis>> shape;     // Nothing if even the rank is unknown.
  std::shared_ptr<const DeclaredType> inner;  // What a sequence, a map or an optional holds. Never null for those.
};

// As onnxruntime writes it: tensor(float), seq(map(int64,tensor(float))).
std::string ToString(const DeclaredType& type);

// An input or an output of a model.
struct PortInfo {
  std::string name;
  DeclaredType type;
  bool has_initial = false;  // Whether it is an input with an initial value, which a run may leave out.
};

struct Metadata {
  int64_t ir_version = 0;
  int64_t model_version = 0;
  std::string producer_name, producer_version, domain, description, graph_name, graph_description;
  std::vector<std::pair<std::string, std::string>> properties;
  std::map<std::string, int64_t> opsets;  // By domain; the default one is "".
};

// Tells one version of a file from the next.
struct FileStamp {
  std::string path;
  uint64_t size = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// Throws if any of the files has changed or is gone. Call it before loading a session's model again.
void RequireUnchanged(std::span<const FileStamp> files);

}  // namespace ortolan
