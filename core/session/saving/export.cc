#include "session/saving/export.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "onnx/saver.h"
#include "session/loader.h"

namespace ortolan {
namespace {

// Renames edges until no two share a name, as those of inlined functions and of subgraphs may.
class Namer {
 public:
  // The last `captures` inputs already have the names of their outer values.
  void NameGraph(Graph& graph, size_t captures) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      if (i + captures < graph.inputs.size()) Name(graph.inputs[i]);
      named_.insert(graph.inputs[i]);
    }
    std::ranges::for_each(graph.outputs(), [&](Edge* edge) { Name(edge); });
    for (Node& node : graph.nodes) {
      for (const auto* edges : {&node.inputs, &node.outputs})
        std::ranges::for_each(*edges, [&](Edge* edge) { Name(edge); });
    }
    for (const Node& node : graph.nodes) {
      for (const Body& body : node.bodies) {
        const auto captured = std::span(body.graph->inputs).last(node.captures);
        for (size_t i = 0; i < captured.size(); ++i) captured[i]->name = node.inputs[node.InputCount() + i]->name;
        NameGraph(*body.graph, node.captures);
      }
    }
  }

 private:
  void Name(Edge* edge) {
    if (edge == nullptr || !named_.insert(edge).second) return;
    while (!names_.insert(edge->name).second) edge->name += Format("_{}", named_.size());
  }

  std::unordered_set<const Edge*> named_;
  std::unordered_set<std::string> names_;
};

void MakeNamesUnique(Graph& graph) { Namer().NameGraph(graph, 0); }

using Constants = std::unordered_map<std::string, Tensor>;

bool Dequantizes(const Node& node) { return node.op == "DequantizeLinear" || node.op.ends_with(":DequantizeLinear"); }

// Turns quantised weights into inputs, so that no memory goes on folding what AdoptConstants would not take.
void HideQuantizedWeights(Graph& graph) {
  for (const Node& node : graph.nodes) {
    Edge* weights = node.In(0);
    if (!Dequantizes(node) || weights == nullptr || !weights->constant) continue;
    weights->constant = {};
    graph.inputs.push_back(weights);
  }
}

// Loads the model, and keeps of it only its signature and what folding has found for the outputs of its nodes.
Constants FoldConstants(const ModelSource& source, SessionOptions options, StopToken& stop, Signature& signature) {
  options.optimization = std::min(options.optimization, Optimization::kBasic);
  options.half_results = HalfResults::kUnfolded;
  std::unordered_set<std::string> computed;
  Graph graph;
  const Loaded loaded = Load(source, options, stop, graph, [&](Graph& read) {
    MakeNamesUnique(read);
    HideQuantizedWeights(read);
    for (const Node& node : read.nodes) {
      if (node.outputs.size() == 1 && node.Wants(0)) computed.insert(node.outputs[0]->name);
    }
  });
  signature = loaded.signature;
  Constants constants;
  for (const Node& node : graph.nodes) {
    for (const Edge* edge : node.inputs) {
      if (edge != nullptr && edge->constant && computed.contains(edge->name))
        constants.emplace(edge->name, edge->constant);
    }
  }
  return constants;
}

// How a value would be saved if it were not folded.
struct Unfolded {
  size_t bytes = 0;  // Of the constants that serve only to compute it.
  bool dequantized = false;
};

Unfolded UnfoldedOutput(const Node& node, const std::unordered_map<const Edge*, Unfolded>& earlier) {
  Unfolded output{.dequantized = Dequantizes(node)};
  for (const Attribute& attribute : node.attributes.all()) {
    if (const auto* tensor = std::get_if<Tensor>(&attribute.data)) output.bytes += tensor->bytes();
  }
  if (node.op == "Shape" || node.op == "Size") return output;
  for (const Edge* edge : node.inputs) {
    if (edge == nullptr) continue;
    const auto found = earlier.find(edge);
    const Unfolded input =
        found != earlier.end() ? found->second : Unfolded{edge->constant ? edge->constant.bytes() : 0};
    output.dequantized |= input.dequantized;
    if (edge->readers().size() == 1) output.bytes += input.bytes;
  }
  return output;
}

// Gives the nodes of a graph as it was read the values that folding found for them. Weights stay quantised, since
// runtimes choose integer kernels by their DequantizeLinear. And the file must not grow, as it would by casting narrow
// weights or by transposing a table that is also used as it is.
void AdoptConstants(const Constants& constants, Graph& graph) {
  constexpr size_t kAlwaysFoldedBytes = 1024;
  std::unordered_map<const Edge*, Unfolded> unfolded;
  for (auto next = graph.nodes.begin(); next != graph.nodes.end();) {
    Node& node = *next++;
    const Unfolded output = UnfoldedOutput(node, unfolded);
    for (const Edge* edge : node.outputs) unfolded[edge] = output;
    const auto found = node.Wants(0) ? constants.find(node.outputs[0]->name) : constants.end();
    if (found != constants.end() && !output.dequantized &&
        found->second.bytes() <= std::max(output.bytes, kAlwaysFoldedBytes)) {
      Edge* constant = graph.AddEdge("");
      constant->SetConstant(found->second);
      graph.Forward(*node.outputs[0], *constant);
    }
    graph.RemoveIfUnread(node);
  }
}

SaveTarget TargetOf(const SessionOptions& options) {
  const std::string& path = options.optimized_model_path;
  if (path.ends_with(".ort") || options.HasEntry("session.save_model_format", "ORT")) {
    Fail(ErrorCode::kNotImplemented, "{} cannot be written in the .ort format, but only as ONNX", Quoted{path});
  }
  return {path, std::string(options.Entry("session.optimized_model_external_initializers_file_name")),
          options.ByteEntry("session.optimized_model_external_initializers_min_size_in_bytes")};
}

}  // namespace

void ExportModel(const ModelSource& source, const SessionOptions& options, StopToken& stop) {
  try {
    const SaveTarget target = TargetOf(options);
    Signature signature;
    const Constants constants = FoldConstants(source, options.OnCpu(), stop, signature);
    Graph graph;
    ReadModel(source, graph, Context(nullptr, 1, &stop, Heap()));
    MakeNamesUnique(graph);
    AdoptConstants(constants, graph);
    VerifyAfter("adopt constants", graph);
    SaveModel(signature, graph, target, stop);
  } catch (...) {
    RethrowWithContext("cannot save the optimised model");
  }
}

}  // namespace ortolan
