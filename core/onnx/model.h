#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/os/file.h"
#include "ortolan/model.h"
#include "tensor/tensor.h"

namespace ortolan {

// Prints as onnxruntime does: tensor(float), seq(map(int64,tensor(float))).
void Print(std::string& out, const DeclaredType& type);

// An input or an output of a model.
struct Port {
  std::string name;
  DeclaredType type;
  Tensor initial;  // The default value of an input, if the model has one.
};

// The same for callers.
std::vector<PortInfo> DescribePorts(std::span<const Port> ports);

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
