#pragma once

#include <string>
#include <vector>

#include "base/digest.h"
#include "graph/graph.h"

namespace ortolan {

// Names a tensor by how it is made. Together with the model and the options, that must decide its elements.
struct Recipe {
  // Adds all of it but the node's label. Each tensor's type and shape are added, and then `add_elements` is called.
  void AddTo(Digester& digester, FunctionRef<void(const Tensor&)> add_elements) const;

  std::string step;
  const Node* node = nullptr;  // The one that it is made for, whose operator, label and attributes count.
  std::vector<Tensor> inputs;  // Any may be no tensor.
};

}  // namespace ortolan
