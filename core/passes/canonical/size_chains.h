#pragma once

#include <cstdint>
#include <map>

#include "graph/patch.h"

namespace ortolan {

// Replaces the nodes that compute a shape by a constant, or by one node that reads the sizes where they first appear.
// The tensors in between then lose the readers that would have kept them from being fused.
class SizeChains {
 public:
  static constexpr Declaration kDeclaration = {.matches = "Shape Size", .makes = "ortolan:Sizes"};

  // Records where each symbol first appears. Call it for the edges of one graph, in order.
  void Note(Edge& edge);

  static bool ReplaceByConstant(Patch& patch);
  bool ReplaceBySizes(Patch& patch) const;

 private:
  struct Source {
    Edge* edge;
    int64_t axis;
  };
  struct Before {
    bool operator()(const Dim& a, const Dim& b) const { return Dim::Compare(a, b) < 0; }
  };

  static bool IsStillValid(const Source& source, const Dim& symbol);

  std::map<Dim, Source, Before> sources_;
};

}  // namespace ortolan
