#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "onnx/reader.h"
#include "ortolan/tools.h"
#include "session/options.h"

namespace ortolan {
namespace {

// The value of an initializer or of a Constant node, or null.
const Tensor* ConstantOf(const Edge* edge) {
  if (edge == nullptr) return nullptr;
  if (edge->constant) return &edge->constant;
  const Node* node = edge->producer();
  const Attribute* value = node != nullptr && node->op == "Constant" ? node->attributes.Find("value") : nullptr;
  return value != nullptr ? std::get_if<Tensor>(&value->data) : nullptr;
}

void Count(const Graph& graph, std::unordered_set<const Edge*>& counted, ModelSummary& summary) {
  for (const Node& node : graph.nodes) {
    ++summary.operators[node.op];
    for (const Edge* edge : node.inputs) {
      const Tensor* tensor = ConstantOf(edge);
      if (tensor == nullptr || !counted.insert(edge).second) continue;
      // Some exporters keep weights in Constant nodes, and all keep axes, sizes and single factors there.
      const bool weighs = edge->constant || (tensor->size() > 1 && tensor->type() != DataType::kInt64);
      if (weighs) summary.parameters[tensor->type()] += tensor->size();
    }
    for (const Body& body : node.bodies) Count(*body.graph, counted, summary);
  }
}

// The input of the graph whose values these are, in whatever shape or type; or null.
const Edge* InputBehind(const Edge* edge) {
  constexpr std::string_view kKeepValues[] = {"Cast",  "Flatten", "Identity",  "Reshape",
                                              "Slice", "Squeeze", "Transpose", "Unsqueeze"};
  constexpr int kLongestChain = 8;
  for (int length = 0; edge != nullptr && length < kLongestChain; ++length) {
    if (edge->producer() == nullptr) return edge->constant ? nullptr : edge;
    edge = std::ranges::count(kKeepValues, edge->producer()->op) > 0 ? edge->producer()->In(0) : nullptr;
  }
  return nullptr;
}

void FindTables(const Graph& graph, ModelSummary& summary) {
  for (const Node& node : graph.nodes) {
    const Tensor* table = node.op == "Gather" ? ConstantOf(node.In(0)) : nullptr;
    const Edge* input = table != nullptr ? InputBehind(node.In(1)) : nullptr;
    if (input == nullptr) continue;
    const int64_t axis = node.attributes.Int("axis", 0);
    if (axis < -table->rank() || axis >= table->rank()) continue;
    int64_t& length = summary.table_lengths.try_emplace(input->name, INT64_MAX).first->second;
    length = std::min(length, table->dim(axis));
  }
}

}  // namespace

ModelSummary Summarize(const Model& model, const LoadOptions& options, StopToken& stop) {
  const ModelSource source = SourceOf(model, SessionOptions(Environment(), options), stop);
  try {
    Graph graph;
    const Signature signature = ReadModel(source, graph, Context(nullptr, 1, &stop, Heap()));
    ModelSummary summary{DescribePorts(signature.inputs),
                         DescribePorts(signature.outputs),
                         signature.metadata,
                         {signature.files.begin(), signature.files.end()}};
    std::unordered_set<const Edge*> counted;
    Count(graph, counted, summary);
    for (const Port& input : signature.inputs) {
      if (input.initial) summary.parameters[input.initial.type()] += input.initial.size();
    }
    FindTables(graph, summary);
    return summary;
  } catch (...) {
    RethrowWithContext(source.path ? Format("cannot load {}", Quoted{*source.path}) : "cannot load the model");
  }
}

}  // namespace ortolan
