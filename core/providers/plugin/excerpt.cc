#include "providers/plugin/excerpt.h"

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "onnx/message.h"
#include "onnx/reader.h"
#include "passes/engine/support.h"

namespace ortolan {
namespace {

using onnx::Message;

constexpr size_t kLargestInlineConstant = 1024;
constexpr int64_t kIrVersion = 10;

// The name that the model gave a node. Labels read `node "name" (Op)`, unless there was none.
std::string_view NameIn(std::string_view label) {
  constexpr std::string_view kStart = "node \"";
  const size_t end = label.rfind("\" (");
  if (!label.starts_with(kStart) || end == std::string_view::npos || end < kStart.size()) return "";
  return label.substr(kStart.size(), end - kStart.size());
}

class ExcerptWriter {
 public:
  ExcerptWriter(Excerpt& excerpt, ValueNames& names) : excerpt_(excerpt), names_(names) {}

  void Write(std::span<Node* const> nodes, const Boundary& boundary) {
    for (const Edge* input : boundary.inputs) graph_.Nest(11, Declaration(*input));
    for (const Edge* output : boundary.outputs) graph_.Nest(12, Declaration(*output));
    for (const Node* node : nodes) WriteNode(*node);
    Message model;
    model.Int(1, kIrVersion).Text(2, "ortolan").Nest(7, graph_.Text(2, "excerpt"));
    for (const auto& [domain, version] : opsets_) model.Nest(8, Message().Text(1, domain).Int(2, version));
    excerpt_.onnx = model.Take();
  }

 private:
  const std::string& NameOf(const Edge& edge) {
    written_.insert(&edge);
    return names_.Of(edge);
  }

  Message Declaration(const Edge& edge) {
    Port port{NameOf(edge), Declare(edge.info)};
    for (size_t axis = 0; port.type.shape && axis < port.type.shape->size(); ++axis) {
      (*port.type.shape)[axis].name = Format("{}", (*edge.info.shape)[axis]);
    }
    return onnx::WritePort(port);
  }

  void WriteConstant(const Edge& edge) {
    const Tensor& tensor = edge.constant;
    if (tensor.bytes() <= kLargestInlineConstant || !FitsDevices(tensor.type())) {
      graph_.Nest(5, onnx::WriteTensor(NameOf(edge), tensor));
      return;
    }
    graph_.Nest(5, onnx::WriteExternalTensor(NameOf(edge), tensor));
    excerpt_.weights.emplace_back(NameOf(edge), tensor.aligned() ? tensor : tensor.Clone());
  }

  void WriteNode(const Node& node) {
    const size_t colon = node.op.rfind(':');
    const std::string domain = colon == std::string::npos ? "" : node.op.substr(0, colon);
    opsets_.emplace(domain, NewestOpset(domain).value_or(node.opset == Node::kNewestOpset ? 1 : node.opset));
    Message message;
    for (const Edge* input : node.inputs) {
      if (input != nullptr && input->constant && !written_.contains(input)) WriteConstant(*input);
      message.Text(1, input != nullptr ? NameOf(*input) : "");
    }
    for (const Edge* output : node.outputs) {
      if (output != nullptr && !output->readers().empty() && !written_.contains(output))
        graph_.Nest(13, Declaration(*output));
      message.Text(2, output != nullptr ? NameOf(*output) : "");
    }
    message.Text(3, NameIn(node.label)).Text(4, node.op.substr(colon + 1)).Text(7, domain);
    for (const Attribute& attribute : node.attributes.all()) message.Nest(5, onnx::WriteAttribute(attribute));
    graph_.Nest(1, message);
  }

  Excerpt& excerpt_;
  ValueNames& names_;
  Message graph_;
  std::map<std::string, int64_t> opsets_ = {{"", *NewestOpset("")}};
  std::unordered_set<const Edge*> written_;
};

}  // namespace

std::optional<std::string> WhyNotShown(const Node& node) {
  if (!node.bodies.empty()) return "control flow is the CPU's, though the nodes of its subgraphs need not be";
  if (node.record->traits.dynamic && node.op != "Identity")
    return "it is a custom operator, or one of more than tensors";
  if (node.op == "ortolan:Atan2") return "the standard has no operator for atan2";
  for (const auto* edges : {&node.inputs, &node.outputs}) {
    for (const Edge* edge : *edges) {
      if (edge == nullptr || edge->constant || edge->readers().empty() || FitsDevices(edge->info.type)) continue;
      if (edge->info.type == DataType::kUnknown) return Format("the type of {} is not known", Quoted{edge->name});
      return Format("{} is of {}, which only the CPU can hold", Quoted{edge->name}, edge->info.type);
    }
  }
  return std::nullopt;
}

Boundary::Boundary(std::span<Node* const> nodes) {
  std::unordered_map<const Edge*, int64_t> reads;
  for (const Node* node : nodes) {
    for (Edge* edge : node->inputs) {
      if (edge == nullptr || edge->constant) continue;
      if (!reads.contains(edge)) inputs.push_back(edge);
      ++reads[edge];
    }
    for (const Edge* edge : node->outputs) reads[edge] = 0;
  }
  for (const Node* node : nodes) {
    for (Edge* edge : node->outputs) {
      if (edge != nullptr && edge->readers().size() > reads[edge]) outputs.push_back(edge);
    }
  }
}

const std::string& ValueNames::Of(const Edge& edge) {
  const auto [found, is_new] = names_.try_emplace(&edge, edge.name);
  std::string& name = found->second;
  if (!is_new) return name;
  std::erase(name, '\0');  // Names cross the C interface as C strings.
  if (name.empty()) name = "value";
  while (!taken_.insert(name).second) name += Format("_{}", names_.size());
  return name;
}

Excerpt WriteExcerpt(std::span<Node* const> nodes, const Boundary& boundary, ValueNames& names) {
  Excerpt excerpt{.nodes = nodes.size(), .inputs = boundary.inputs.size(), .outputs = boundary.outputs.size()};
  ExcerptWriter(excerpt, names).Write(nodes, boundary);
  return excerpt;
}

}  // namespace ortolan
