#include "providers/cuda/claims.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "ops/common/registry.h"
#include "passes/engine/inference.h"
#include "providers/cuda/excerpt.h"
#include "providers/cuda/ops/catalog.h"
#include "providers/cuda/placement.h"

namespace ortolan::cuda {
namespace {

// Costs are in units of one CPU pass over a tensor. A copy over the bus from pageable memory, with its wait, takes
// about two.
constexpr int64_t kCopyCost = 2;

struct Verdict {
  std::optional<std::string> reason;
  int64_t saving = 0;  // The CPU's cost that is saved if the GPU takes the node.
};

bool HasBfloat16(const Node& node) {
  const auto is = [](const Edge* edge) { return edge != nullptr && edge->info.type == DataType::kBfloat16; };
  return std::ranges::any_of(node.inputs, is) || std::ranges::any_of(node.outputs, is);
}

Verdict Judge(Node& node, const Registry& registry, ShapeArithmetic& arithmetic, const Gpu& gpu) {
  const Operator* record = registry.Find(node.op);
  if (record == nullptr) return {Format("{} has no CUDA kernel", node.op)};
  try {
    Bind(node, *record);
    InferOutputs(node);
  } catch (const Error& error) {
    return {error.message()};
  }
  if (arithmetic.Admits(node)) return {};
  const Implementation implementation(node);
  if (!implementation) return {implementation.reason};
  if (gpu.capability() < 80 && HasBfloat16(node)) return {"bfloat16 needs compute capability 8.0 or more"};
  return {.saving = implementation.record->needs.heavy ? INT32_MAX : record->traits.view ? 0 : 1};
}

// Finds islands: connected sets of claimed nodes that would run in one region.
class Islands {
 public:
  Islands(const Graph& graph, const std::vector<Verdict>& verdicts) : leaders_(verdicts.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    // As the host finds its regions: claimed nodes stand in the odd stages, each in the first that its inputs allow.
    std::vector<size_t> stages;
    for (const Node& node : graph.nodes) {
      const size_t number = numbers_[&node] = stages.size();
      size_t stage = 0;
      ForEachProducer(node, [&](const Edge&, size_t producer) { stage = std::max(stage, stages[producer]); });
      const bool claimed = !verdicts[number].reason;
      stages.push_back(stage + ((stage % 2 == 1) != claimed));
      ForEachProducer(node, [&](const Edge&, size_t producer) {
        if (claimed && stages[producer] == stages[number]) leaders_[Of(producer)] = Of(number);
      });
    }
  }

  // Union-find: the representative node of an island.
  size_t Of(size_t node) {
    while (leaders_[node] != node) node = leaders_[node] = leaders_[leaders_[node]];
    return node;
  }

  void ForEachProducer(const Node& node, FunctionRef<void(const Edge& input, size_t producer)> visit) const {
    for (const Edge* input : node.inputs) {
      if (input != nullptr && input->producer() != nullptr) visit(*input, numbers_.at(input->producer()));
    }
  }

 private:
  std::unordered_map<const Node*, size_t> numbers_;
  std::vector<size_t> leaders_;
};

// Gives an island back to the CPU if it saves less than its copies cost. One that exchanges no values with the CPU's
// nodes stays, since the caller may keep its inputs and outputs on the device.
void DeclineCheapIslands(const Graph& graph, std::vector<Verdict>& verdicts) {
  Islands islands(graph, verdicts);
  std::vector<int64_t> savings(verdicts.size());
  std::unordered_map<size_t, std::unordered_set<const Edge*>> crossings;
  size_t number = 0;
  for (const Node& node : graph.nodes) {
    const bool claimed = !verdicts[number].reason;
    savings[islands.Of(number)] += verdicts[number].saving;
    islands.ForEachProducer(node, [&](const Edge& input, size_t producer) {
      if (claimed == verdicts[producer].reason.has_value()) {
        crossings[islands.Of(claimed ? number : producer)].insert(&input);
      }
    });
    ++number;
  }
  for (number = 0; number < verdicts.size(); ++number) {
    const auto found = crossings.find(islands.Of(number));
    if (found == crossings.end()) continue;
    // What goes to the device comes back, so there are at least two copies.
    if (savings[found->first] <= kCopyCost * std::max<int64_t>(std::ssize(found->second), 2)) {
      verdicts[number].reason = "it is one of a few cheap nodes, which are not worth the copies to the device and back";
    }
  }
}

}  // namespace

std::vector<std::optional<std::string>> ReasonsToDecline(const OrtolanGraph& offer, const Gpu& gpu) {
  Graph graph;
  ReadExcerpt(offer, graph);
  const Registry registry;
  ShapeArithmetic arithmetic;
  std::vector<Verdict> verdicts;
  for (Node& node : graph.nodes) verdicts.push_back(Judge(node, registry, arithmetic, gpu));
  DeclineCheapIslands(graph, verdicts);
  std::vector<std::optional<std::string>> reasons;
  for (Verdict& verdict : verdicts) reasons.push_back(std::move(verdict.reason));
  return reasons;
}

}  // namespace ortolan::cuda
