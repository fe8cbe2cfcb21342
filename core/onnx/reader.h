#pragma once

#include <vector>

#include "base/threads/context.h"
#include "graph/graph.h"
#include "graph/weight_loader.h"
#include "onnx/model.h"

namespace ortolan {

// All of a model but its graph.
struct Signature {
  std::vector<Port> inputs, outputs;
  std::vector<Port> inner_values;  // See ModelSource::read_inner_values.
  Metadata metadata;
  std::vector<File::Stamp> files;  // Those that were read, the model's own first.
  bool has_own_file = false;
};

// Undeclared where the element type is unknown.
DeclaredType Declare(const ValueInfo& info);

// Fills an empty graph, whose inputs and outputs are then those of the signature. With a loader, large tensors are
// deferred.
Signature ReadModel(const ModelSource& source, Graph& graph, const Context& context, WeightLoader* loader = nullptr);

}  // namespace ortolan
