#pragma once

#include <cstdint>
#include <string>

#include "graph/graph.h"
#include "onnx/reader.h"
#include "ortolan/stop_token.h"

namespace ortolan {

// The files that a model is saved to.
struct SaveTarget {
  std::string path;
  // The file for external data, from the model's folder. Without one the weights stay in the model, unless it would
  // pass the 2 GiB of Protocol Buffers: they then go to the model's own name with ".data" added.
  std::string data_location;
  uint64_t min_external_bytes = 1024;
};

// Saves a graph that meets the requirements of WriteModel. No file is replaced until all are written. It may replace
// the original model as a whole, but refuses to overwrite only some of its files.
void SaveModel(const Signature& signature, const Graph& graph, const SaveTarget& target, StopToken& stop);

}  // namespace ortolan
