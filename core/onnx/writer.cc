#include "onnx/writer.h"

#include <algorithm>
#include <unordered_set>

namespace ortolan {
namespace {

using onnx::DataStore;
using onnx::Message;
using onnx::WriteAttribute;
using onnx::WritePort;
using onnx::WriteTensor;

// The declared inputs or outputs of a subgraph. Its captures come after them, and are left out.
std::vector<Port> PortsOf(std::span<Edge* const> edges, std::span<const ValueInfo> declared) {
  std::vector<Port> ports;
  for (size_t i = 0; i < declared.size(); ++i) ports.push_back({edges[i]->name, Declare(declared[i])});
  return ports;
}

class Writer {
 public:
  Writer(std::map<std::string, int64_t> opsets, const DataStore& store) : opsets_(std::move(opsets)), store_(store) {}

  const std::map<std::string, int64_t>& opsets() const { return opsets_; }

  Message WriteGraph(const Graph& graph, std::span<const Port> inputs, std::span<const Port> outputs) {
    Message message;
    std::unordered_set<const Edge*> constants;
    const auto write_if_constant = [&](const Edge* edge) {
      if (edge != nullptr && edge->constant && constants.insert(edge).second)
        message.Nest(5, WriteTensor(edge->name, edge->constant, store_));
    };
    for (const Node& node : graph.nodes) {
      std::ranges::for_each(node.inputs, write_if_constant);
      message.Nest(1, WriteNode(node));
    }
    for (const Port& input : inputs) {
      message.Nest(11, WritePort(input));
      if (input.initial) message.Nest(5, WriteTensor(input.name, input.initial, store_));
    }
    std::unordered_set<std::string_view> named;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Edge* edge = graph.outputs()[i];
      write_if_constant(edge);
      if (edge->name != outputs[i].name && named.insert(outputs[i].name).second) {
        message.Nest(1, Message().Text(1, edge->name).Text(2, outputs[i].name).Text(4, "Identity"));
      }
      message.Nest(12, WritePort(outputs[i]));
    }
    return message;
  }

 private:
  Message WriteNode(const Node& node) {
    const size_t colon = node.op.rfind(':');
    const std::string domain = colon == std::string::npos ? "" : node.op.substr(0, colon);
    opsets_.emplace(domain, node.opset);
    Message message;
    for (size_t input = 0; input < node.InputCount(); ++input)
      message.Text(1, node.In(input) ? node.In(input)->name : "");
    for (const Edge* edge : node.outputs) message.Text(2, edge != nullptr ? edge->name : "");
    message.Text(4, node.op.substr(colon + 1)).Text(7, domain);
    for (const Attribute& attribute : node.attributes.all()) {
      message.Nest(5, node.op == "Constant" ? WriteAttribute(attribute, store_) : WriteAttribute(attribute));
    }
    for (const Body& body : node.bodies) {
      const Graph& graph = *body.graph;
      Message inner = WriteGraph(graph, PortsOf(graph.inputs, graph.declared_inputs),
                                 PortsOf(graph.outputs(), graph.declared_outputs));
      message.Nest(5, Message().Text(1, body.attribute).Int(20, 5).Nest(6, inner.Text(2, body.attribute)));
    }
    return message;
  }

  std::map<std::string, int64_t> opsets_;
  const DataStore& store_;
};

}  // namespace

std::string WriteModel(const Signature& signature, const Graph& graph, const DataStore& store) {
  const Metadata& metadata = signature.metadata;
  Writer writer(metadata.opsets, store);
  Message body = writer.WriteGraph(graph, signature.inputs, signature.outputs);
  // The standard requires a name, and the .ort format keeps none.
  body.Text(2, metadata.graph_name.empty() ? "main" : metadata.graph_name).Text(10, metadata.graph_description);
  Message model;
  // Before version 4, initializers would have to be listed as inputs.
  model.Int(1, std::max<int64_t>(metadata.ir_version, 4))
      .Text(2, metadata.producer_name)
      .Text(3, metadata.producer_version);
  model.Text(4, metadata.domain).Int(5, metadata.model_version).Text(6, metadata.description).Nest(7, body);
  for (const auto& [domain, version] : writer.opsets()) model.Nest(8, Message().Text(1, domain).Int(2, version));
  for (const auto& [key, value] : metadata.properties) model.Nest(14, Message().Text(1, key).Text(2, value));
  return model.Take();
}

}  // namespace ortolan
