#include <unordered_map>

#include "base/error.h"
#include "base/os/os.h"
#include "graph/graph.h"

namespace ortolan {

bool VerifiesGraphs() {
  static const bool verifies = os::Variable("ORTOLAN_VERIFY") == "1";
  return verifies;
}

void VerifyAfter(std::string_view pass, const Graph& graph) {
  try {
    if (VerifiesGraphs()) graph.Verify();
  } catch (...) {
    RethrowWithContext(Format("after the pass {}", Quoted{pass}));
  }
}

void Graph::Verify() const {
  struct Seen {
    bool defined = false;
    const Node* producer = nullptr;
    size_t reads = 0;
  };
  std::unordered_map<const Edge*, Seen> seen;
  for (const Edge& edge : edges_) seen[&edge].defined = static_cast<bool>(edge.constant);

  std::string_view where = "the graph";
  const auto expect = [&](bool holds, std::string_view problem, const Edge* edge = nullptr) {
    if (holds) return;
    Fail(ErrorCode::kFail, "internal error: {} {}{}", where, problem,
         edge != nullptr ? Format(": {}", Quoted{edge->name}) : "");
  };
  const auto find = [&](const Edge* edge) -> Seen& {
    expect(seen.contains(edge), "has a value of another graph");
    return seen[edge];
  };
  const auto read = [&](const EdgeList& list, const Node* node) {
    for (size_t index = 0; index < list.size(); ++index) {
      if (list[index] == nullptr) continue;
      Seen& value = find(list[index]);
      ++value.reads;
      expect(value.defined, "reads a value that nothing before it gives", list[index]);
      const Reader& entry = *list.entries_[index];
      expect(entry.node == node && entry.index == index, "is not among the readers of its input", list[index]);
    }
  };

  for (const Edge* input : inputs) find(input).defined = true;
  for (const Node& node : nodes) {
    where = node.label;
    expect(&*node.place == &node, "is not at its place");
    expect(node.captures <= node.inputs.size(), "has more captures than inputs");
    read(node.inputs, &node);
    for (const Edge* output : node.outputs) {
      if (output == nullptr) continue;
      expect(!find(output).defined, "gives a value that has another source", output);
      seen[output] = {true, &node};
    }
    for (const Body& body : node.bodies) {
      expect(body.graph->inputs.size() >= node.captures, "has a body that lacks its captures");
      body.graph->Verify();
    }
    if (node.fallback == nullptr) continue;
    expect(node.fallback->inputs.size() == node.inputs.size(), "has a fallback with other inputs");
    node.fallback->Verify();
  }
  where = "the graph";
  read(outputs_, nullptr);
  for (const Edge& edge : edges_) {
    expect(edge.producer_ == seen[&edge].producer, "has a value with the wrong producer", &edge);
    expect(edge.readers_.size() == seen[&edge].reads, "has a value with the wrong readers", &edge);
  }
}

}  // namespace ortolan
