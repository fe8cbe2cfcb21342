#include "passes/engine/support.h"

#include <map>

#include "base/error.h"
#include "graph/built.h"

namespace ortolan {
namespace {

// A later opset may give an operator another meaning, so guessing could give wrong answers.
struct KnownDomain {
  std::string_view name;
  int64_t newest_opset;
};
constexpr KnownDomain kKnownDomains[] = {
    {"", 29}, {"ai.onnx.ml", 5}, {"ai.onnx.preview", 1}, {"ai.onnx.preview.training", 1}};

struct Need {
  int64_t nodes = 0;
  std::string first_node;
};

void Collect(const Graph& graph, const Registry& registry, std::map<std::string, Need>& missing) {
  for (const Node& node : graph.nodes) {
    const auto note = [&](const std::string& what) {
      Need& need = missing[what];
      if (need.nodes++ == 0) need.first_node = node.label;
    };
    if (registry.Find(node.op) == nullptr) {
      const std::string_view cause = WhyLeftOut(node.op);
      note(Format(cause.empty() ? "the operator {}" : "the operator {} (left out by {})", Quoted{node.op}, cause));
    }
    const size_t colon = node.op.rfind(':');
    const std::string_view domain = std::string_view(node.op).substr(0, colon == std::string::npos ? 0 : colon);
    for (const auto& [name, newest] : kKnownDomains) {
      if (name != domain || node.opset <= newest) continue;
      note(Format("opset {} of {} (the newest here is {})", node.opset, name.empty() ? "ai.onnx" : name, newest));
    }
    for (const Body& body : node.bodies) Collect(*body.graph, registry, missing);
  }
}

}  // namespace

std::optional<int64_t> NewestOpset(std::string_view domain) {
  for (const auto& [name, newest] : kKnownDomains) {
    if (name == domain) return newest;
  }
  return std::nullopt;
}

void CheckSupport(const Graph& graph, const Registry& registry) {
  std::map<std::string, Need> missing;
  Collect(graph, registry, missing);
  if (missing.empty()) return;
  std::string list;
  for (const auto& [what, need] : missing) {
    list += Format("\n  {}, for {}", what, need.first_node);
    if (need.nodes > 1) list += Format(" and {} more", need.nodes - 1);
  }
  Fail(ErrorCode::kNotImplemented, "the model needs what this build of Ortolan does not implement:{}", list);
}

}  // namespace ortolan
