#include "session/declared_shapes.h"

#include <map>
#include <unordered_map>

#include "base/error.h"

namespace ortolan {
namespace {

using DeclaredAxes = std::vector<DeclaredType::Axis>;

// Each free axis of an input has a symbol of its own, but to name an output's axis, those of one name count as one.
class AxisNames {
 public:
  AxisNames(const Graph& graph, const std::vector<Port>& inputs) {
    std::unordered_map<std::string_view, int64_t> by_name;
    for (size_t input = 0; input < inputs.size(); ++input) {
      const std::optional<DeclaredAxes>& axes = inputs[input].type.shape;
      const std::optional<Dims>& shape = graph.inputs[input]->info.shape;
      for (size_t axis = 0; axes && shape && axis < shape->size(); ++axis) {
        const std::string& name = (*axes)[axis].name;
        if (name.empty() || (*shape)[axis].known()) continue;
        const auto [entry, is_new] = by_name.try_emplace(name, std::ssize(names_));
        numbers_.emplace((*shape)[axis], entry->second);
        if (!is_new) continue;
        names_.push_back(name);
        symbols_.push_back((*shape)[axis]);
      }
    }
  }

  // Empty unless the size is that of a named axis.
  std::string Of(const Dim& size) const {
    const auto number_of = [&](const Dim& symbol) {
      const auto found = numbers_.find(symbol);
      return found != numbers_.end() ? std::optional(found->second) : std::nullopt;
    };
    std::vector<int64_t> code;
    if (!Encode(size, number_of, code)) return "";
    std::span<const int64_t> rest = code;
    try {
      const std::optional<int64_t> number = number_of(Decode(rest, symbols_));
      return number ? names_[*number] : "";
    } catch (const Error&) {  // The size divides by the difference between two axes of one name.
      return "";
    }
  }

 private:
  struct DimOrder {
    bool operator()(const Dim& a, const Dim& b) const { return Dim::Compare(a, b) < 0; }
  };

  std::map<Dim, int64_t, DimOrder> numbers_;
  std::vector<std::string> names_;
  std::vector<Dim> symbols_;
};

bool Contradicts(const DeclaredType::Axis& declared, const Dim& inferred) {
  return declared.size && inferred.known() && declared.size != inferred.value();
}

void CompleteShape(const Dims& inferred, const AxisNames& names, std::optional<DeclaredAxes>& declared) {
  if (!declared) declared.emplace(inferred.size());
  if (declared->size() != inferred.size()) return declared.reset();
  for (size_t index = 0; index < inferred.size(); ++index) {
    DeclaredType::Axis& axis = (*declared)[index];
    if (Contradicts(axis, inferred[index])) {
      axis = {};
    } else if (inferred[index].known()) {
      axis.size = inferred[index].value();
    } else if (!axis.size && axis.name.empty()) {
      axis.name = names.Of(inferred[index]);
    }
  }
}

void RequireDeclaredShape(const Port& port, const ValueInfo& inferred) {
  if (!port.type.shape || !inferred.shape) return;
  const DeclaredAxes& declared = *port.type.shape;
  Require(declared.size() == inferred.shape->size(), "{} is declared with rank {}, but is {}", Quoted{port.name},
          declared.size(), inferred);
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    Require(!Contradicts(declared[axis], (*inferred.shape)[axis]), "{} is declared with {} as its size {}, but is {}",
            Quoted{port.name}, declared[axis].size.value_or(0), axis, inferred);
  }
}

}  // namespace

void CompleteOutputTypes(const Graph& graph, Signature& signature) {
  const AxisNames names(graph, signature.inputs);
  for (size_t output = 0; output < signature.outputs.size(); ++output) {
    const ValueInfo& inferred = graph.outputs()[output]->info;
    DeclaredType& type = signature.outputs[output].type;
    if (type.kind == DeclaredType::kUndeclared) type = Declare(inferred);
    if (type.kind == DeclaredType::kTensor && inferred.shape) CompleteShape(*inferred.shape, names, type.shape);
  }
}

void RequireDeclaredShapes(const Graph& graph, const Signature& signature) {
  for (size_t output = 0; output < signature.outputs.size(); ++output) {
    RequireDeclaredShape(signature.outputs[output], graph.outputs()[output]->info);
  }
  std::unordered_map<std::string_view, const Port*> declared;
  for (const Port& port : signature.inner_values) declared.emplace(port.name, &port);
  for (const Node& node : graph.nodes) {
    for (const Edge* edge : node.outputs) {
      const auto found = edge != nullptr ? declared.find(edge->name) : declared.end();
      if (found != declared.end()) RequireDeclaredShape(*found->second, edge->info);
    }
  }
}

}  // namespace ortolan
