#pragma once

// Each free axis of an input has a symbol of its own, so it cannot be proved that the token ids and the mask have one
// length, nor that a Reshape to the length of one keeps the rows of the other. Such relations are assumed if they hold
// where axes of the same number have equal sizes. Each run then checks them.

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "ops/rows/row_plan.h"

namespace ortolan {

using Assumptions = std::vector<SizeRelation>;

class LikelySizes {
 public:
  explicit LikelySizes(const Graph& graph);

  // Whether a relation is proved or likely. In the second case it is added to `assumed`.
  bool Assume(const SizeRelation& relation, Assumptions& assumed) const;
  bool AssumeEqual(const Dim& a, const Dim& b, Assumptions& assumed) const { return Assume({{a}, {b}}, assumed); }

  // Whether a size is first seen in this value, so that a run reads it from there.
  bool Introduces(const Edge& edge) const;

  struct Check {
    BoundOperation operation;  // CheckSizes.
    std::vector<Edge*> inputs;
  };
  // Nothing if a size cannot be computed from those of the graph's values.
  std::optional<Check> CheckOf(const Dim& batch, const Dim& tokens, Assumptions assumed) const;

 private:
  struct Source {
    Edge* edge;
    int64_t axis;
  };
  struct Before {
    bool operator()(const Dim& a, const Dim& b) const { return Dim::Compare(a, b) < 0; }
  };

  // The symbol's place in `symbols`, to which it is added if it is new.
  std::optional<int64_t> Number(const Dim& symbol, Dims& symbols) const;

  std::map<Dim, Source, Before> sources_;
};

}  // namespace ortolan
