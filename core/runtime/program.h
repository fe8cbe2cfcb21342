#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace ortolan {

// A graph with its memory planned: each value has a slot from its step to its last reader. It never changes.
struct Program {
  static constexpr int32_t kNoSlot = -1;

  struct Operand {
    int32_t slot = kNoSlot;
    bool dies = false;  // This is its last use, so an operator may write over it.
  };
  struct Result {
    int32_t slot = kNoSlot;
    bool escapes = false;  // The caller will get it, or a view of it, so it should not lie in the arena.
  };

  struct Step {
    const Operator* record;
    std::shared_ptr<const Operation> operation;
    std::vector<Operand> inputs;
    size_t captures;  // As in Node.
    std::vector<Result> outputs;
    std::vector<int32_t> released;  // The slots to clear after it.
    std::vector<std::pair<std::string, std::shared_ptr<const Program>>> bodies;
    std::shared_ptr<const Program> fallback;

    std::vector<ValueInfo> promised;  // What was inferred for each output.
    std::string label;
    std::vector<std::string> input_names, output_names;
    std::string_view provider;
  };

  // `outputs_escape` is for a model's main graph. The graph need not outlive the program; its records must.
  Program(const Graph& graph, bool outputs_escape);

  // The steps that some of the outputs need, with their memory planned anew. The other outputs have no slot.
  Program Pruned(std::span<const bool> wanted) const;

  std::vector<int32_t> inputs;  // kNoSlot for one that nothing reads.
  std::vector<std::pair<int32_t, Tensor>> constants;
  std::vector<Step> steps;
  std::vector<Operand> outputs;
  int32_t slots = 0;
  std::vector<ValueInfo> input_infos, output_infos;  // As Subgraph gives them.
};

}  // namespace ortolan
