#include "onnx/ort/ort_format.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "onnx/order.h"
#include "onnx/ort/flatbuffer.h"

// Each function lists the fields of the table that it reads, with their numbers in onnxruntime's schema, ort.fbs.

namespace ortolan::onnx {
namespace {

// Versions 1 to 6 differ only in what they record of onnxruntime's kernels, and in fields that were added.
constexpr char kNewestVersion = '6';

Table RequiredChild(const Table& table, int field, std::string_view what) {
  const std::optional<Table> child = table.Child(field);
  if (!child) Fail(ErrorCode::kInvalidProtobuf, "the .ort data is corrupt: {} is missing", what);
  return *child;
}

DeclaredType::Axis ParseAxis(const Table& dimension) {
  enum Field : uint8_t { kValue, kDenotation };
  enum ValueField : uint8_t { kKind, kSize, kName };
  constexpr int8_t kFixed = 1;
  DeclaredType::Axis axis{.denotation = dimension.String(kDenotation)};
  if (const std::optional<Table> value = dimension.Child(kValue)) {
    const auto size = value->Number<int64_t>(kSize);
    if (value->Number<int8_t>(kKind) == kFixed && size >= 0) axis.size = size;
    axis.name = value->String(kName);
  }
  return axis;
}

DeclaredType ParseTensorType(const Table& table) {
  enum Field : uint8_t { kElement, kShape };
  enum ShapeField : uint8_t { kAxes };
  DeclaredType type{DeclaredType::kTensor};
  if (const auto element = table.Number<int32_t>(kElement)) type.element = ToDataType(element);
  if (const std::optional<Table> shape = table.Child(kShape)) {
    auto& axes = type.shape.emplace();
    shape->ForEachChild(kAxes, [&](const Table& dimension) {
      Require(axes.size() < kMaxRank, "its rank exceeds the limit of {}", kMaxRank);
      axes.push_back(ParseAxis(dimension));
    });
  }
  return type;
}

DeclaredType ParseType(const std::optional<Table>& info, int depth) {
  enum Field : uint8_t { kKind = 1, kValue };
  enum Kind : uint8_t { kTensor = 1, kSequence, kMap };
  enum SequenceField : uint8_t { kItems };
  enum MapField : uint8_t { kKeys, kValues };
  Require(depth <= kMaxNesting, "its type is nested deeper than the limit of {}", kMaxNesting);
  const std::optional<Table> value = info ? info->Child(kValue) : std::nullopt;
  if (!value) return {};
  const auto inner = [&](int field) {
    return std::make_shared<DeclaredType>(ParseType(value->Child(field), depth + 1));
  };
  switch (info->Number<uint8_t>(kKind)) {
    case kTensor: return ParseTensorType(*value);
    case kSequence: return {.kind = DeclaredType::kSequence, .inner = inner(kItems)};
    case kMap:
      return {
          .kind = DeclaredType::kMap, .element = ToDataType(value->Number<int32_t>(kKeys)), .inner = inner(kValues)};
    default: return {};
  }
}

// The types of a graph's values are listed apart from its inputs and outputs, which are only names.
class ValueTypes {
 public:
  ValueTypes(const Table& graph, int field) {
    graph.ForEachChild(field, [&](const Table& value) { values_.emplace(value.String(kName), value); });
  }

  std::vector<Port> Ports(const std::vector<std::string>& names) const {
    std::vector<Port> ports;
    for (const std::string& name : names) ports.push_back(PortOf(name));
    return ports;
  }

  std::vector<Port> OutputsOf(const std::vector<NodeProto>& nodes) const {
    std::vector<Port> ports;
    for (const NodeProto& node : nodes) {
      for (const std::string& name : node.outputs) ports.push_back(PortOf(name));
    }
    return ports;
  }

 private:
  enum Field : uint8_t { kName = 0, kType = 2 };

  Port PortOf(const std::string& name) const {
    const auto found = values_.find(name);
    try {
      return {name, found == values_.end() ? DeclaredType() : ParseType(found->second.Child(kType), 0)};
    } catch (...) {
      RethrowWithContext(Format("value {}", Quoted{name}));
    }
  }

  std::unordered_map<std::string, Table> values_;
};

class OrtParser {
 public:
  OrtParser(Stream& stream, TensorReader& tensors, const Context& context)
      : buffer_(stream), tensors_(tensors), context_(context) {}

  ModelProto Session() {
    enum Field : uint8_t { kVersion, kModel };
    const Table session = Table::Root(buffer_);
    const std::string version = session.String(kVersion);
    if (version.size() != 1 || version[0] < '1' || version[0] > kNewestVersion) {
      Fail(ErrorCode::kNotImplemented, "it has version {} of the .ort format, and Ortolan reads 1 to {}",
           Quoted{version}, std::string(1, kNewestVersion));
    }
    return Model(RequiredChild(session, kModel, "the model"));
  }

 private:
  ModelProto Model(const Table& table) {
    enum Field : uint8_t {
      kIrVersion,
      kOpsets,
      kProducerName,
      kProducerVersion,
      kDomain,
      kModelVersion,
      kDescription,
      kGraph,
      kGraphDescription,
      kProperties,
    };
    enum PairField : uint8_t { kKey, kValue };
    ModelProto model;
    Metadata& metadata = model.metadata;
    metadata = {.ir_version = table.Number<int64_t>(kIrVersion),
                .model_version = table.Number<int64_t>(kModelVersion),
                .producer_name = table.String(kProducerName),
                .producer_version = table.String(kProducerVersion),
                .domain = table.String(kDomain),
                .description = table.String(kDescription),
                .graph_description = table.String(kGraphDescription)};
    table.ForEachChild(kOpsets, [&](const Table& opset) {
      int64_t& version = metadata.opsets[CanonicalDomain(opset.String(kKey))];
      version = std::max(version, opset.Number<int64_t>(kValue));
    });
    table.ForEachChild(kProperties, [&](const Table& property) {
      metadata.properties.emplace_back(property.String(kKey), property.String(kValue));
    });
    model.graph = Graph(RequiredChild(table, kGraph, "the graph"), 0);
    return model;
  }

  GraphProto Graph(const Table& table, int depth) {
    enum Field : uint8_t { kInitializers, kValues, kNodes, kInputs = 5, kOutputs, kSparseInitializers };
    Require(depth <= kMaxNesting, "subgraphs are nested deeper than the limit of {}", kMaxNesting);
    GraphProto graph;
    table.ForEachChild(kNodes, [&](const Table& node) { graph.nodes.push_back(Node(node, depth)); });
    const ValueTypes types(table, kValues);
    graph.inputs = types.Ports(table.Strings(kInputs));
    graph.outputs = types.Ports(table.Strings(kOutputs));
    if (tensors_.source().read_inner_values) graph.inner_values = types.OutputsOf(graph.nodes);
    table.ForEachChild(kInitializers, [&](const Table& tensor) {
      graph.initializers.push_back(tensors_.ReadInitializer(Describe(tensor)));
    });
    table.ForEachChild(kSparseInitializers, [&](const Table& tensor) { graph.initializers.push_back(Sparse(tensor)); });
    SortNodes(graph.nodes);
    if (depth > 0) graph.outer_names = OuterNames(graph);
    return graph;
  }

  NodeProto Node(const Table& table, int depth) {
    enum Field : uint8_t { kName = 0, kDomain = 2, kOperator = 5, kInputs = 8, kOutputs, kAttributes };
    context_.CheckStop();
    NodeProto node{.name = table.String(kName),
                   .op_type = table.String(kOperator),
                   .domain = CanonicalDomain(table.String(kDomain)),
                   .inputs = table.Strings(kInputs),
                   .outputs = table.Strings(kOutputs)};
    table.ForEachChild(kAttributes, [&](const Table& attribute) {
      Require(node.attributes.size() < kMaxAttributes, "a node exceeds the limit of {} attributes", kMaxAttributes);
      node.attributes.push_back(Attribute(attribute, depth));
    });
    AppendImplicitInputs(node);
    return node;
  }

  AttributeProto Attribute(const Table& table, int depth) {
    enum Field : uint8_t { kName = 0, kType = 2, kFloat, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings };
    AttributeProto attribute{.name = table.String(kName)};
    // ONNX numbers the types of attributes from 1, in the order of these fields.
    switch (int64_t{kType} + table.Number<int32_t>(kType)) {
      case kFloat: attribute.data = table.Number<float>(kFloat); break;
      case kInt: attribute.data = table.Number<int64_t>(kInt); break;
      case kString: attribute.data = table.String(kString); break;
      case kTensor:
        attribute.data = tensors_.ReadAttribute(Describe(RequiredChild(table, kTensor, "an attribute's tensor")));
        break;
      case kGraph:
        attribute.graph = std::make_shared<GraphProto>(Graph(RequiredChild(table, kGraph, "a subgraph"), depth + 1));
        break;
      case kFloats: attribute.data = table.Numbers<float>(kFloats); break;
      case kInts: attribute.data = table.Numbers<int64_t>(kInts); break;
      case kStrings: attribute.data = table.Strings(kStrings); break;
      default: break;
    }
    return attribute;
  }

  TensorProto Describe(const Table& tensor) {
    enum Field : uint8_t { kName = 0, kDims = 2, kType, kRaw, kStrings };
    context_.CheckStop();
    const Table::Vector raw = tensor.Locate(kRaw, 1);
    return {.name = tensor.String(kName),
            .dims = tensor.Numbers<int64_t>(kDims),
            .type = tensor.Number<int32_t>(kType),
            .raw = TensorProto::Raw{buffer_.stream().From(raw.start), raw.count},
            .strings = tensor.Strings(kStrings)};
  }

  NamedTensor Sparse(const Table& tensor) {
    enum Field : uint8_t { kValues, kIndices, kDims };
    const TensorProto values = Describe(RequiredChild(tensor, kValues, "the values of a sparse tensor"));
    const Tensor indices =
        tensors_.ReadAttribute(Describe(RequiredChild(tensor, kIndices, "a sparse tensor's indices")));
    return tensors_.Densify({values.name, tensors_.ReadAttribute(values)}, indices, tensor.Numbers<int64_t>(kDims));
  }

  Flatbuffer buffer_;
  TensorReader& tensors_;
  const Context& context_;
};

}  // namespace

ModelProto ParseOrtModel(Stream& stream, TensorReader& tensors, const Context& context) {
  return OrtParser(stream, tensors, context).Session();
}

}  // namespace ortolan::onnx
