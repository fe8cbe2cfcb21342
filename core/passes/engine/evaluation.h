#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/call.h"
#include "graph/graph.h"

namespace ortolan {

// A node's work on constants, which may outlive the node.
struct Evaluation {
  explicit Evaluation(const Node& node);

  // Gives nothing if a guard fails.
  std::optional<std::vector<Value>> Run(const Context& context) const;
  // One result of a node whose inputs are known to fit together. An error names the node.
  Tensor Result(const Context& context, size_t output) const;

  std::string label;
  Traits traits;
  std::shared_ptr<const Operation> operation;
  std::vector<Tensor> constants;
  SmallVector<bool> wanted;
};

}  // namespace ortolan
