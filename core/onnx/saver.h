#pragma once

#include <cstdint>
#include <string>

#include "base/threads/stop_token.h"
#include "graph/graph.h"
#include "onnx/reader.h"

namespace ortolan {

// The files that a model is saved to.
struct SaveTarget {
  std::string path;
  // The file for external data, from the model's folder. Without one the weights stay in the model, unless it would
  // pass the 2 GiB of Protocol Buffers: they then go to the model's own name with ".data" added.
  std::string data_location;
  uint64_t min_external_bytes = 1024;
};

// Takes what WriteModel does. No file is replaced until all are written, and it refuses to overwrite only a part of the
// files that the model was read from.
void SaveModel(const Signature& signature, const Graph& graph, const SaveTarget& target, StopToken& stop);

}  // namespace ortolan
