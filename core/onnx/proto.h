#pragma once

// The parts of a model file that are needed to run it. Nodes still refer to values by name.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "onnx/model.h"
#include "onnx/tensor_reader.h"

namespace ortolan::onnx {

// How deep subgraphs, calls of functions and types may nest. It bounds every recursion over them.
inline constexpr int kMaxNesting = 64;

inline constexpr size_t kMaxAttributes = 1024;  // Of one node.

struct GraphProto;

struct AttributeProto {
  std::string name;
  std::string reference;  // In a function: the name of the caller's attribute that gives its value.
  std::optional<Attribute::Data> data;
  std::shared_ptr<GraphProto> graph;
};

struct NodeProto {
  std::string name, op_type, domain, overload;
  std::vector<std::string> inputs, outputs;  // An empty name leaves one out.
  std::vector<AttributeProto> attributes;
};

struct GraphProto {
  std::string name, description;
  std::vector<NodeProto> nodes;
  std::vector<NamedTensor> initializers;
  std::vector<Port> inputs, outputs;
  std::vector<Port> inner_values;  // Read only if the source asks for them.
  // The sorted names that it or its subgraphs read from outer scopes.
  std::vector<std::string> outer_names;
};

struct FunctionProto {
  std::string name, domain, overload;
  std::vector<std::string> inputs, outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  std::map<std::string, int64_t> opsets;
};

struct ModelProto {
  Metadata metadata;
  GraphProto graph;
  std::vector<FunctionProto> functions;
};

// The nodes of each graph and function are sorted topologically.
ModelProto ParseModel(Fields fields, TensorReader& tensors, const Context& context);

// The default domain has two names. This gives "" for both.
std::string CanonicalDomain(std::string domain);

// Gradient names the values that it reads in attributes. This appends them to its inputs, so that they are sorted and
// resolved like any others. A reader calls it for every node.
void AppendImplicitInputs(NodeProto& node);

// How error messages name the node.
std::string Label(const NodeProto& node);

}  // namespace ortolan::onnx
