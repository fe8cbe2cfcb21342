#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/os/file.h"
#include "tensor/tensor.h"

namespace ortolan {

// A type as a file declares it.
struct DeclaredType {
  enum Kind : uint8_t { kUndeclared, kTensor, kSparseTensor, kSequence, kMap, kOptional };

  struct Axis {
    std::optional<int64_t> size;  // Nothing for a free axis.
    std::string name;             // May be empty, as may the next.
    std::string denotation;
  };

  Kind kind = kUndeclared;
  DataType element = DataType::kUnknown;  // Of a tensor, or of a map's keys.
  std::optional<std::vector<Axis>> shape;
  std::shared_ptr<const DeclaredType> inner;  // What a sequence, a map or an optional holds. Never null for those.
};

// Prints as onnxruntime does: tensor(float), seq(map(int64,tensor(float))).
void Print(std::string& out, const DeclaredType& type);

// An input or an output of a model.
struct Port {
  std::string name;
  DeclaredType type;
  Tensor initial;  // What an input is when the caller leaves it out, if the model has that.
};

struct Metadata {
  int64_t ir_version = 0;
  int64_t model_version = 0;
  std::string producer_name, producer_version, domain, description, graph_name, graph_description;
  std::vector<std::pair<std::string, std::string>> properties;
  std::map<std::string, int64_t> opsets;  // By domain; the default one is "".
};

// Memory that somebody else holds. `owner`, which may be null, keeps it alive.
struct Bytes {
  std::span<const std::byte> view;
  std::shared_ptr<const void> owner;
};

// Where a model is read from. Unless weights are mapped, nothing is read and no reference kept after loading.
struct ModelSource {
  std::optional<std::string> path;
  Bytes bytes;  // Where there is no path.

  // External data is looked for here by its location, then in `data_folder`, which for a path is its own folder.
  std::map<std::string, Bytes> external_data;
  std::optional<std::string> data_folder;
  // Dense tensors that take the place of the initializers of those names, whose own data is then not read.
  std::map<std::string, Tensor> initializers;
  bool copy_initializers = true;  // If not, their memory must last as long as the graph's constants.
  // Leaves large initializers that are used as they are in their files, which must then not change.
  bool map_weights = false;
  // Whether to read what the file declares of the values between nodes, which a model runs without.
  bool read_inner_values = false;
};

}  // namespace ortolan
