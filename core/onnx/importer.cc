#include "onnx/importer.h"

#include <algorithm>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "base/error.h"

namespace ortolan::onnx {
namespace {

// A limit on inlining, since functions that call each other can expand a small file into any number of nodes.
constexpr int64_t kMaxExpandedNodes = 1'000'000;

// A name that maps to null is an optional input that a function's caller left out.
using Names = std::unordered_map<std::string_view, Edge*>;

// What the nodes of the main graph, or of one call of a function, take from their surroundings.
struct Setting {
  const std::map<std::string, int64_t>& opsets;
  std::unordered_map<std::string_view, const AttributeProto*> arguments;
};

Edge* Find(const Names& names, const std::string& name) {
  const auto found = names.find(name);
  Require(found != names.end(), "{} is neither an input, an initializer nor an output of a node", Quoted{name});
  return found->second;
}

ValueInfo InfoOf(const DeclaredType& type) {
  ValueInfo info;
  if (type.kind == DeclaredType::kSequence) info.item_type = InfoOf(*type.inner).type;
  if (type.kind != DeclaredType::kTensor && type.kind != DeclaredType::kSparseTensor) return info;
  info.type = type.element;
  if (type.shape) {
    Dims& dims = info.shape.emplace();
    // Axes of one name have unequal sizes in published models, so each has a symbol of its own.
    for (const DeclaredType::Axis& axis : *type.shape) dims.push_back(axis.size ? *axis.size : Dim::UnknownSize());
  }
  return info;
}

class Importer {
 public:
  Importer(const ModelProto& model, const Context& context) : model_(model), context_(context) {
    for (const FunctionProto& function : model.functions) {
      functions_[{function.domain, function.name, function.overload}] = &function;
    }
  }

  void ImportMain(std::span<const Port> inputs, Graph& graph) {
    if (!functions_.empty()) CountExpansion(model_.graph.nodes, 0);
    Names names;
    for (const Port& input : inputs) AddInput(input.name, graph, names)->info = InfoOf(input.type);
    ImportContents(model_.graph, {model_.metadata.opsets}, graph, names, 0);
  }

 private:
  const FunctionProto* FunctionFor(const NodeProto& node) const {
    const auto found = functions_.find({node.domain, node.op_type, node.overload});
    return found == functions_.end() ? nullptr : found->second;
  }

  static void CheckDepth(int depth) {
    Require(depth <= kMaxNesting, "functions and subgraphs are recursive, or nested deeper than the limit of {}",
            kMaxNesting);
  }

  // Counts the nodes that inlining would add, so that too many are refused before any is made.
  int64_t CountExpansion(const std::vector<NodeProto>& nodes, int depth) {
    CheckDepth(depth);
    int64_t count = 0;
    for (const NodeProto& node : nodes) {
      if (const FunctionProto* function = FunctionFor(node)) {
        if (!expansions_.contains(function)) {
          const int64_t size = std::ssize(function->nodes) + CountExpansion(function->nodes, depth + 1);
          expansions_[function] = size;
        }
        count += expansions_[function];
      }
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph != nullptr) count += CountExpansion(attribute.graph->nodes, depth + 1);
      }
      CheckExpansion(count);
    }
    return count;
  }

  static void CheckExpansion(int64_t count) {
    Require(count <= kMaxExpandedNodes, "its functions expand to more nodes than the limit of {}", kMaxExpandedNodes);
  }

  static Edge* AddInput(const std::string& name, Graph& graph, Names& names) {
    Edge* edge = graph.inputs.emplace_back(graph.AddEdge(name));
    Require(names.emplace(name, edge).second, "{} is the name of two inputs", Quoted{name});
    return edge;
  }

  void ImportContents(const GraphProto& proto, const Setting& setting, Graph& graph, Names& names, int depth) {
    std::vector<Edge*> constants;
    for (const auto& [name, tensor] : proto.initializers) {
      if (names.contains(name)) continue;
      constants.push_back(names[name] = graph.AddEdge(name));
      constants.back()->SetConstant(tensor);
    }
    ImportNodes(proto.nodes, setting, graph, names, depth);
    for (const Port& output : proto.outputs) {
      Edge* edge = Find(names, output.name);
      Require(edge != nullptr, "the output {} is an input that was left out", Quoted{output.name});
      graph.AddOutput(edge);
    }
    for (Edge* constant : constants) {
      if (constant->readers().empty()) constant->constant = {};
    }
  }

  void ImportNodes(const std::vector<NodeProto>& nodes, const Setting& setting, Graph& graph, Names& names, int depth) {
    CheckDepth(depth);
    for (const NodeProto& node : nodes) {
      context_.CheckStop();
      // CountExpansion misses subgraphs that are passed to functions, so the inlined nodes are counted again here.
      if (&setting.opsets != &model_.metadata.opsets) CheckExpansion(++expanded_);
      try {
        const FunctionProto* function = FunctionFor(node);
        const std::vector<Edge*> outputs = function != nullptr ? Inline(*function, node, setting, graph, names, depth)
                                                               : ImportNode(node, setting, graph, names, depth);
        for (size_t i = 0; i < node.outputs.size(); ++i) {
          const std::string& name = node.outputs[i];
          Require(name.empty() || names.emplace(name, outputs[i]).second,
                  "its output {} has the name of an input or an initializer", Quoted{name});
        }
      } catch (...) {
        RethrowWithContext(Label(node));
      }
    }
  }

  static const AttributeProto* Resolve(const AttributeProto& attribute, const Setting& setting) {
    if (attribute.reference.empty()) return &attribute;
    const auto found = setting.arguments.find(attribute.reference);
    return found == setting.arguments.end() ? nullptr : found->second;
  }

  std::vector<Edge*> Inline(const FunctionProto& function, const NodeProto& call, const Setting& outer, Graph& graph,
                            const Names& outer_names, int depth) {
    Require(call.inputs.size() <= function.inputs.size() && call.outputs.size() <= function.outputs.size(),
            "has more inputs or outputs than the function that it calls");
    Setting setting{function.opsets};
    for (const AttributeProto& attribute : function.defaults) setting.arguments[attribute.name] = &attribute;
    for (const AttributeProto& attribute : call.attributes) {
      if (const AttributeProto* given = Resolve(attribute, outer)) setting.arguments[attribute.name] = given;
    }
    Names names;
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      const bool given = i < call.inputs.size() && !call.inputs[i].empty();
      names[function.inputs[i]] = given ? Find(outer_names, call.inputs[i]) : nullptr;
    }
    ImportNodes(function.nodes, setting, graph, names, depth + 1);
    std::vector<Edge*> outputs;
    for (size_t i = 0; i < call.outputs.size(); ++i) outputs.push_back(Find(names, function.outputs[i]));
    return outputs;
  }

  int64_t OpsetOf(const std::string& domain, const Setting& setting) const {
    for (const auto* opsets : {&setting.opsets, &model_.metadata.opsets}) {
      if (const auto found = opsets->find(domain); found != opsets->end()) return found->second;
    }
    if (!domain.empty()) return 1;
    Require(!model_.metadata.opsets.empty(), "the model imports no opset, so it may be truncated");
    // onnxruntime's float16 tool adds Casts to a model of ai.onnx.ml alone without importing their domain, and
    // onnxruntime then assumes its newest opset. A slightly older one keeps a saved copy usable in other runtimes.
    constexpr int64_t kRecentOpset = 21;
    return kRecentOpset;
  }

  std::vector<Edge*> ImportNode(const NodeProto& proto, const Setting& setting, Graph& graph, const Names& names,
                                int depth) {
    std::vector<Edge*> inputs, outputs;
    for (const std::string& name : proto.inputs) inputs.push_back(name.empty() ? nullptr : Find(names, name));
    for (const std::string& name : proto.outputs) outputs.push_back(name.empty() ? nullptr : graph.AddEdge(name));
    Node& node =
        *graph.Insert(graph.nodes.end(), {proto.domain.empty() ? proto.op_type : proto.domain + ":" + proto.op_type,
                                          Label(proto),
                                          OpsetOf(proto.domain, setting),
                                          {},
                                          std::move(inputs),
                                          outputs});

    std::vector<std::pair<std::string, const GraphProto*>> bodies;
    std::map<std::string_view, Edge*> captures;
    for (const AttributeProto& attribute : proto.attributes) {
      const AttributeProto* given = Resolve(attribute, setting);
      if (given != nullptr && given->graph != nullptr) {
        bodies.emplace_back(attribute.name, given->graph.get());
        for (const std::string& name : given->graph->outer_names) captures[name] = Find(names, name);
      } else if (given != nullptr && given->data) {
        node.attributes.Set({attribute.name, *given->data});
      }
    }
    for (const auto& [name, edge] : captures) {
      if (edge == nullptr) continue;
      graph.Redirect({&node, node.inputs.size()}, *edge);
      ++node.captures;
    }
    for (const auto& [name, body] : bodies)
      node.bodies.push_back({name, ImportBody(*body, captures, setting, depth + 1)});
    return outputs;
  }

  std::shared_ptr<Graph> ImportBody(const GraphProto& proto, const std::map<std::string_view, Edge*>& captures,
                                    const Setting& setting, int depth) {
    auto graph = std::make_shared<Graph>();
    Names names, initializers;
    for (const NamedTensor& initializer : proto.initializers) initializers[initializer.name] = nullptr;
    // Declared shapes are only hints here, since the values that a Loop carries may change shape in each iteration.
    for (const Port& input : proto.inputs) {
      if (initializers.contains(input.name)) continue;
      const ValueInfo& declared = graph->declared_inputs.emplace_back(InfoOf(input.type));
      AddInput(input.name, *graph, names)->info = {.type = declared.type, .item_type = declared.item_type};
    }
    for (const Port& output : proto.outputs) graph->declared_outputs.push_back(InfoOf(output.type));
    for (const auto& [name, outer] : captures) {
      Edge* edge = outer == nullptr ? nullptr : graph->inputs.emplace_back(graph->AddEdge(std::string(name)));
      if (std::ranges::binary_search(proto.outer_names, name)) names[name] = edge;
    }
    ImportContents(proto, setting, *graph, names, depth);
    return graph;
  }

  const ModelProto& model_;
  const Context& context_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*> functions_;
  std::unordered_map<const FunctionProto*, int64_t> expansions_;
  int64_t expanded_ = 0;
};

}  // namespace

void Import(const ModelProto& model, std::span<const Port> inputs, Graph& graph, const Context& context) {
  Importer(model, context).ImportMain(inputs, graph);
}

}  // namespace ortolan::onnx
