#include "onnx/proto.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/attribute_lists.h"
#include "onnx/order.h"
#include "onnx/type_reader.h"

namespace ortolan::onnx {
namespace {

void ParseOpset(Fields fields, std::map<std::string, int64_t>& opsets) {
  std::string domain;
  int64_t version = 0;
  while (fields.Next()) {
    if (fields.number() == 1) domain = CanonicalDomain(fields.String());
    if (fields.number() == 2) version = fields.Int();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

std::pair<std::string, std::string> ParseProperty(Fields fields) {
  std::pair<std::string, std::string> property;
  while (fields.Next()) {
    if (fields.number() == 1) property.first = fields.String();
    if (fields.number() == 2) property.second = fields.String();
  }
  return property;
}

// A writer may leave out a field that holds zero or an empty list.
std::optional<Attribute::Data> EmptyAttribute(int64_t type) {
  switch (type) {
    case 1: return 0.0f;
    case 2: return int64_t{0};
    case 3: return std::string();
    case 6: return std::vector<float>();
    case 7: return std::vector<int64_t>();
    case 8: return std::vector<std::string>();
    default: return std::nullopt;
  }
}

class Parser {
 public:
  Parser(TensorReader& tensors, const Context& context) : tensors_(tensors), context_(context) {}

  ModelProto Model(Fields fields) {
    ModelProto model;
    Metadata& metadata = model.metadata;
    // The graph comes last, so that a file that is cut short is refused before any weight is read.
    std::optional<Fields> graph;
    while (fields.Next()) {
      switch (fields.number()) {
        case 1: metadata.ir_version = fields.Int(); break;
        case 2: metadata.producer_name = fields.String(); break;
        case 3: metadata.producer_version = fields.String(); break;
        case 4: metadata.domain = fields.String(); break;
        case 5: metadata.model_version = fields.Int(); break;
        case 6: metadata.description = fields.String(); break;
        case 7: graph = fields.Message(); break;
        case 8: ParseOpset(fields.Message(), metadata.opsets); break;
        case 14: metadata.properties.push_back(ParseProperty(fields.Message())); break;
        case 25: model.functions.push_back(Function(fields.Message())); break;
        default: break;
      }
    }
    if (!graph) Fail(ErrorCode::kInvalidProtobuf, "the data holds no graph, so it is truncated or no ONNX model");
    model.graph = Graph(*graph, 0);
    metadata.graph_name = model.graph.name;
    metadata.graph_description = model.graph.description;
    return model;
  }

 private:
  GraphProto Graph(Fields fields, int depth) {
    Require(depth <= kMaxNesting, "subgraphs are nested deeper than the limit of {}", kMaxNesting);
    GraphProto graph;
    while (fields.Next()) {
      context_.CheckStop();
      switch (fields.number()) {
        case 1: graph.nodes.push_back(Node(fields.Message(), depth)); break;
        case 2: graph.name = fields.String(); break;
        case 5: graph.initializers.push_back(tensors_.ReadInitializer(ParseTensor(fields.Message()))); break;
        case 10: graph.description = fields.String(); break;
        case 11: graph.inputs.push_back(ReadPort(fields.Message())); break;
        case 12: graph.outputs.push_back(ReadPort(fields.Message())); break;
        case 13:
          if (tensors_.source().read_inner_values) graph.inner_values.push_back(ReadPort(fields.Message()));
          break;
        case 15: graph.initializers.push_back(tensors_.ReadSparse(fields.Message())); break;
        default: break;
      }
    }
    SortNodes(graph.nodes);
    if (depth > 0) graph.outer_names = OuterNames(graph);
    return graph;
  }

  FunctionProto Function(Fields fields) {
    FunctionProto function;
    while (fields.Next()) {
      switch (fields.number()) {
        case 1: function.name = fields.String(); break;
        case 4: function.inputs.push_back(fields.String()); break;
        case 5: function.outputs.push_back(fields.String()); break;
        case 7: function.nodes.push_back(Node(fields.Message(), 0)); break;
        case 9: ParseOpset(fields.Message(), function.opsets); break;
        case 10: function.domain = CanonicalDomain(fields.String()); break;
        case 11: function.defaults.push_back(Attribute(fields.Message(), 0)); break;
        case 13: function.overload = fields.String(); break;
        default: break;
      }
    }
    SortNodes(function.nodes);
    return function;
  }

  NodeProto Node(Fields fields, int depth) {
    NodeProto node;
    std::vector<Fields> attributes;  // They are read last, when the domain is known.
    while (fields.Next()) {
      switch (fields.number()) {
        case 1: node.inputs.push_back(fields.String()); break;
        case 2: node.outputs.push_back(fields.String()); break;
        case 3: node.name = fields.String(); break;
        case 4: node.op_type = fields.String(); break;
        case 5: attributes.push_back(fields.Message()); break;
        case 7: node.domain = CanonicalDomain(fields.String()); break;
        case 8: node.overload = fields.String(); break;
        default: break;
      }
      Require(attributes.size() <= kMaxAttributes, "a node exceeds the limit of {} attributes", kMaxAttributes);
    }
    for (const Fields& attribute : attributes) {
      std::optional<AttributeProto> encoded = LeaveEncoded(node, attribute, tensors_);
      node.attributes.push_back(encoded ? *std::move(encoded) : Attribute(attribute, depth));
    }
    AppendImplicitInputs(node);
    return node;
  }

  AttributeProto Attribute(Fields fields, int depth) {
    AttributeProto attribute;
    int64_t type = 0;
    while (fields.Next()) {
      switch (fields.number()) {
        case 1: attribute.name = fields.String(); break;
        case 2: attribute.data = fields.Float(); break;
        case 3: attribute.data = fields.Int(); break;
        case 4: attribute.data = fields.String(); break;
        case 5: attribute.data = tensors_.ReadAttribute(ParseTensor(fields.Message())); break;
        case 6: attribute.graph = std::make_shared<GraphProto>(Graph(fields.Message(), depth + 1)); break;
        case 20: type = fields.Int(); break;
        case 21: attribute.reference = fields.String(); break;
        case 22: attribute.data = tensors_.ReadSparse(fields.Message()).tensor; break;
        default: AppendListItems(fields, attribute.data); break;
      }
    }
    if (!attribute.data) attribute.data = EmptyAttribute(type);
    return attribute;
  }

  TensorReader& tensors_;
  const Context& context_;
};

}  // namespace

ModelProto ParseModel(Fields fields, TensorReader& tensors, const Context& context) {
  return Parser(tensors, context).Model(fields);
}

std::string CanonicalDomain(std::string domain) { return domain == "ai.onnx" ? "" : std::move(domain); }

void AppendImplicitInputs(NodeProto& node) {
  if (node.domain != "ai.onnx.preview.training" || node.op_type != "Gradient") return;
  Attributes attributes;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.data) attributes.Set({attribute.name, *attribute.data});
  }
  for (const char* list : {"xs", "zs"}) {
    for (std::string& name : attributes.Strings(list)) node.inputs.push_back(std::move(name));
  }
  node.inputs.push_back(attributes.String("y", ""));
}

std::string Label(const NodeProto& node) {
  const std::string quoted = Format("{}", Quoted{node.op_type});
  const std::string op = quoted.substr(1, quoted.size() - 2);
  if (!node.name.empty() || node.outputs.empty()) return Format("node {} ({})", Quoted{node.name}, op);
  return Format("the node that makes {} ({})", Quoted{node.outputs.front()}, op);
}

}  // namespace ortolan::onnx
