#include <algorithm>
#include <map>
#include <unordered_map>

#include "graph/call.h"
#include "graph/shapes.h"
#include "providers/plugin/plugins.h"
#include "providers/plugin/region_call.h"

namespace ortolan {
namespace {

constexpr Traits kMoveTraits = {.strided = 1, .dynamic = true, .impure = true};
constexpr Operator kToDevice = {"ortolan:ToDevice", kMoveTraits};
constexpr Operator kToHost = {"ortolan:ToHost", kMoveTraits};

// Copies a tensor to a device, or passes it on if it is there already, as a model's input may be.
struct Move {
  const Device* device;

  void Infer(Shapes& io) const { io.Out(0) = io.In(0); }

  void Run(Call& call) const {
    Value value = call.Take(0);
    if (value.is_tensor()) value = MovedTo(call.context(), value.tensor(), device);
    call.Set(0, std::move(value));
  }
};

const RegionCall* AsRegion(const Node& node) { return dynamic_cast<const RegionCall*>(node.operation.get()); }

bool ReadsOnlyShapes(const Node& node) { return node.op == "Shape" || node.op == "Size" || node.op == "ortolan:Sizes"; }

// Inserts copies into one graph, so that each node finds its inputs on the device where it runs.
class Router {
 public:
  // The last `anywhere` inputs may be on any device, and the others are on the host.
  Router(Graph& graph, size_t anywhere, const Context& context) : graph_(graph), context_(context) {
    for (const Edge* input : std::span(graph.inputs).last(anywhere)) places_[input] = std::nullopt;
  }

  void RouteNodes() {
    for (Node& node : graph_.nodes) {
      const RegionCall* region = AsRegion(node);
      // Captures need no copy here, because the subgraph inserts its own.
      const size_t routed = region != nullptr     ? region->InputCount()
                            : node.bodies.empty() ? node.inputs.size()
                                                  : node.InputCount();
      for (size_t i = 0; i < routed && !ReadsOnlyShapes(node); ++i) {
        if (node.inputs[i] == nullptr) continue;
        Route({&node, i}, *node.inputs[i], region != nullptr ? region->InputPlace(i) : nullptr, node.place);
      }
      // An If passes its branch's outputs on wherever they are. Loop and Scan read or stack them on the host.
      const bool outputs_roam = node.op == "If";
      for (const Body& body : node.bodies) {
        Router inner(*body.graph, node.captures, context_);
        inner.RouteNodes();
        if (!outputs_roam) inner.BringOutputsToHost();
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (region != nullptr) places_[node.outputs[i]] = region->OutputPlace(i);
        if (outputs_roam) places_[node.outputs[i]] = std::nullopt;
      }
    }
  }

 private:
  // The device that a value is on, or nothing if that is known only in a run.
  using Place = std::optional<const Device*>;

  void BringOutputsToHost() {
    for (size_t i = 0; i < graph_.outputs().size(); ++i)
      Route({nullptr, i}, *graph_.outputs()[i], nullptr, graph_.nodes.end());
  }

  // Gives a reader of `edge` a copy on the device, unless it is known to lie there.
  void Route(Reader reader, Edge& edge, const Device* device, Graph::Place before) {
    const auto found = places_.find(&edge);
    const Place place = found == places_.end() ? Place(nullptr) : found->second;
    if (place && SamePlace(*place, device)) return;
    Edge*& copy = copies_[{&edge, device}];
    if (copy == nullptr) copy = Copy(edge, device, before);
    graph_.Redirect(reader, *copy);
  }

  Edge* Copy(Edge& edge, const Device* device, Graph::Place before) {
    Edge* copy = graph_.AddEdge(edge.name);
    copy->info = edge.info;
    if (edge.constant) {
      copy->constant = MovedTo(context_, edge.constant, device);
      return copy;
    }
    const Operator& record = device != nullptr ? kToDevice : kToHost;
    const std::string place = device != nullptr ? Format("{}:{}", device->memory(), device->id()) : "the host";
    graph_.Insert(before, {.op = std::string(record.name),
                           .label = Format("the copy of {} to {}", Quoted{edge.name}, place),
                           .inputs = {&edge},
                           .outputs = {copy},
                           .record = &record,
                           .operation = Share(new OperationOf<Move>({device})),
                           .provider = before != graph_.nodes.end() ? before->provider : nullptr});
    return copy;
  }

  Graph& graph_;
  const Context& context_;
  std::unordered_map<const Edge*, Place> places_;  // A value that is not listed is on the host.
  std::map<std::pair<const Edge*, const Device*>, Edge*> copies_;
};

// The model's inputs whose elements only one node reads, with their positions.
std::unordered_map<const Edge*, int64_t> InputsReadOnce(const Graph& graph) {
  std::unordered_map<const Edge*, int64_t> shape_reads, positions;
  for (const Node& node : graph.nodes) {
    if (!ReadsOnlyShapes(node)) continue;
    for (const Edge* input : node.inputs) ++shape_reads[input];
  }
  for (int64_t i = 0; i < std::ssize(graph.inputs); ++i) {
    if (graph.inputs[i]->readers().size() - shape_reads[graph.inputs[i]] == 1) positions[graph.inputs[i]] = i;
  }
  return positions;
}

std::vector<DirectOutput> AddTargets(Graph& graph) {
  const auto read_once = InputsReadOnce(graph);
  std::vector<DirectOutput> direct;
  for (size_t output = 0; output < graph.outputs().size(); ++output) {
    const Edge* edge = graph.outputs()[output];
    const RegionCall* region = edge->producer() != nullptr ? AsRegion(*edge->producer()) : nullptr;
    if (region == nullptr) continue;
    Node& node = *edge->producer();
    const size_t result = std::ranges::find(node.outputs, edge) - node.outputs.begin();
    if (region->OutputPlace(result) == nullptr) continue;
    const size_t target = region->InputCount() + result;
    if (node.In(target) != nullptr) continue;
    graph.Redirect({&node, target}, *graph.inputs.emplace_back(graph.AddEdge(edge->name)));
    const int64_t shared = region->SharedInput(result);
    const auto found = shared < 0 ? read_once.end() : read_once.find(node.inputs[shared]);
    direct.push_back({output, region->OutputPlace(result), found == read_once.end() ? -1 : found->second});
  }
  return direct;
}

}  // namespace

std::vector<DirectOutput> InsertCopies(Graph& graph, const Context& context) {
  std::vector<DirectOutput> direct = AddTargets(graph);
  Router(graph, graph.inputs.size(), context).RouteNodes();
  return direct;
}

}  // namespace ortolan
