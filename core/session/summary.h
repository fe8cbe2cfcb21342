#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/threads/stop_token.h"
#include "onnx/reader.h"

namespace ortolan {

// What a model holds, whether or not this build can run it. Subgraphs count, and functions as their inlined nodes.
struct ModelSummary {
  Signature signature;
  std::map<std::string, int64_t> operators;  // How many nodes each has.
  std::map<DataType, int64_t> parameters;    // How many elements of each type the weights have.
  // For each input whose values pick from constant tables, as token ids do, the length of the shortest table.
  std::map<std::string, int64_t> table_lengths;
};

ModelSummary Summarize(const ModelSource& source, StopToken& stop);

}  // namespace ortolan
