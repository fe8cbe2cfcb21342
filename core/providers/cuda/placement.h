#pragma once

#include <unordered_set>
#include <vector>

#include "graph/graph.h"
#include "providers/cuda/runtime/gpu.h"

namespace ortolan::cuda {

// Follows a graph from its first node to its last, and knows which values are shapes or small results of shapes.
class ShapeArithmetic {
 public:
  void Add(const Edge& edge) { values_.insert(&edge); }
  bool Has(const Edge& edge) const { return values_.contains(&edge); }
  // Whether the host can compute that node without any tensor of the device. If so, its outputs are added.
  bool Admits(const Node& node, bool of_any_size = false);

 private:
  std::unordered_set<const Edge*> values_;
};

// Where a region's inputs and outputs lie. See OrtolanPlacement.
struct Borders {
  std::vector<uint8_t> input_on_host, output_on_host;
  std::vector<int64_t> output_shares_input;
  int64_t downloads = 0;  // How often a run must wait for the device on the way.
};

// Gives each node its device code, but for shape arithmetic, which stays the core's. Moves the constants that kernels
// read to the device, and puts in the copies that are needed. The graph then keeps none of its caller's weights.
Borders Place(Graph& graph, const Gpu& gpu);

}  // namespace ortolan::cuda
