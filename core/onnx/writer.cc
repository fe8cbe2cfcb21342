#include "onnx/writer.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/integer.h"

namespace ortolan {
namespace {

// One message of Protocol Buffers.
class Message {
 public:
  Message& Int(int field, int64_t value) {
    Varint(field << 3);
    Varint(value);
    return *this;
  }
  Message& Float(int field, float value) {
    Varint(field << 3 | 5);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
    return *this;
  }
  Message& Text(int field, std::string_view text) {
    Varint(field << 3 | 2);
    Varint(text.size());
    bytes_ += text;
    return *this;
  }
  Message& Nest(int field, const Message& message) { return Text(field, message.bytes_); }

  std::string Take() { return std::move(bytes_); }

 private:
  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

std::string Packed(const Tensor& tensor) {
  const int bits = TraitsOf(tensor.type()).bits;
  std::vector<uint8_t> stream(CeilDivide(tensor.size() * bits, 8) + 1);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int pair = (static_cast<int>(tensor.raw()[i]) & ((1 << bits) - 1)) << (i * bits % 8);
    stream[i * bits / 8] |= pair & 0xff;
    stream[i * bits / 8 + 1] |= pair >> 8;
  }
  return {stream.begin(), stream.end() - 1};
}

Message WriteTensor(std::string_view name, const Tensor& tensor) {
  Message message;
  for (const int64_t size : tensor.shape()) message.Int(1, size);
  message.Int(2, static_cast<int64_t>(tensor.type())).Text(8, name);
  if (tensor.type() == DataType::kString) {
    for (const std::string& text : tensor.values<std::string>()) message.Text(6, text);
  } else if (TraitsOf(tensor.type()).bits < 8) {
    message.Text(9, Packed(tensor));
  } else {
    message.Text(9, {reinterpret_cast<const char*>(tensor.raw()), tensor.bytes()});
  }
  return message;
}

Message WriteType(const DeclaredType& type) {
  Message inner;
  if (type.element != DataType::kUnknown) inner.Int(1, static_cast<int64_t>(type.element));
  if (type.inner != nullptr) inner.Nest(type.kind == DeclaredType::kMap ? 2 : 1, WriteType(*type.inner));
  if (type.shape) {
    Message shape;
    for (const DeclaredType::Axis& axis : *type.shape) {
      Message dim;
      if (axis.size) dim.Int(1, *axis.size);
      if (!axis.size && !axis.name.empty()) dim.Text(2, axis.name);
      if (!axis.denotation.empty()) dim.Text(3, axis.denotation);
      shape.Nest(1, dim);
    }
    inner.Nest(2, shape);
  }
  constexpr int kFieldOfKind[] = {0, 1, 8, 4, 5, 9};
  return type.kind == DeclaredType::kUndeclared ? Message() : Message().Nest(kFieldOfKind[type.kind], inner);
}

Message WritePort(const Port& port) {
  Message message;
  if (port.type.kind != DeclaredType::kUndeclared) message.Nest(2, WriteType(port.type));
  return message.Text(1, port.name);
}

Message WriteAttribute(const Attribute& attribute) {
  Message message;
  message.Text(1, attribute.name);
  const auto write = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, float>) message.Int(20, 1).Float(2, value);
    if constexpr (std::is_same_v<T, int64_t>) message.Int(20, 2).Int(3, value);
    if constexpr (std::is_same_v<T, std::string>) message.Int(20, 3).Text(4, value);
    if constexpr (std::is_same_v<T, Tensor>) message.Int(20, 4).Nest(5, WriteTensor("", value));
    if constexpr (std::is_same_v<T, std::vector<float>>) {
      message.Int(20, 6);
      for (const float item : value) message.Float(7, item);
    }
    if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      message.Int(20, 7);
      for (const int64_t item : value) message.Int(8, item);
    }
    if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      message.Int(20, 8);
      for (const std::string& item : value) message.Text(9, item);
    }
  };
  std::visit(write, attribute.data);
  return message;
}

// Of a subgraph, whose captures come after the edges that it declares.
std::vector<Port> PortsOf(std::span<Edge* const> edges, std::span<const ValueInfo> declared) {
  std::vector<Port> ports;
  for (size_t i = 0; i < declared.size(); ++i) ports.push_back({edges[i]->name, Declare(declared[i])});
  return ports;
}

class Writer {
 public:
  explicit Writer(std::map<std::string, int64_t> opsets) : opsets_(std::move(opsets)) {}

  const std::map<std::string, int64_t>& opsets() const { return opsets_; }

  Message WriteGraph(const Graph& graph, std::span<const Port> inputs, std::span<const Port> outputs) {
    Message message;
    std::unordered_set<const Edge*> constants;
    const auto write_if_constant = [&](const Edge* edge) {
      if (edge != nullptr && edge->constant && constants.insert(edge).second)
        message.Nest(5, WriteTensor(edge->name, edge->constant));
    };
    for (const Node& node : graph.nodes) {
      std::ranges::for_each(node.inputs, write_if_constant);
      message.Nest(1, WriteNode(node));
    }
    for (const Port& input : inputs) {
      message.Nest(11, WritePort(input));
      if (input.initial) message.Nest(5, WriteTensor(input.name, input.initial));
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
    for (const Attribute& attribute : node.attributes.all()) message.Nest(5, WriteAttribute(attribute));
    for (const Body& body : node.bodies) {
      const Graph& graph = *body.graph;
      Message inner = WriteGraph(graph, PortsOf(graph.inputs, graph.declared_inputs),
                                 PortsOf(graph.outputs(), graph.declared_outputs));
      message.Nest(5, Message().Text(1, body.attribute).Int(20, 5).Nest(6, inner.Text(2, body.attribute)));
    }
    return message;
  }

  std::map<std::string, int64_t> opsets_;
};

}  // namespace

std::string WriteModel(const Signature& signature, const Graph& graph) {
  const Metadata& metadata = signature.metadata;
  Writer writer(metadata.opsets);
  Message body = writer.WriteGraph(graph, signature.inputs, signature.outputs);
  body.Text(2, metadata.graph_name).Text(10, metadata.graph_description);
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
