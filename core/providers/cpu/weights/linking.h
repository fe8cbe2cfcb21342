#pragma once

#include <memory>

#include "graph/graph.h"
#include "kernels/gemm/gemm.h"

namespace ortolan {

// An operation that streams packed weights, and starts to fetch those of the next as it ends.
class StreamsWeights {
 public:
  // The first that it reads, without data if there are none. They last as long as the program does.
  virtual Panels FirstWeights() const = 0;
  virtual std::shared_ptr<const Operation> Before(const Panels& next) const = 0;

 protected:
  ~StreamsWeights() = default;
};

// Tells each such operation of the next one's weights. No node may be removed afterwards.
void LinkWeights(Graph& graph);

}  // namespace ortolan
