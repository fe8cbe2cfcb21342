#include "providers/cuda/placement.h"

#include <algorithm>
#include <unordered_map>

#include "graph/shapes.h"
#include "ops/common/conversions.h"
#include "ops/common/tensors.h"
#include "providers/cuda/fusions.h"
#include "providers/cuda/ops/catalog.h"

namespace ortolan::cuda {
namespace {

bool ReadsOnlyShapes(const Node& node) { return node.op == "Shape" || node.op == "Size" || node.op == "ortolan:Sizes"; }

std::optional<int64_t> KnownSize(const Edge& edge) {
  const std::optional<Shape> shape = edge.info.shape ? ToShape(*edge.info.shape) : std::nullopt;
  return shape ? std::optional(ElementCount(*shape)) : std::nullopt;
}

bool IsSmall(const Edge* edge) {
  return edge == nullptr || edge->readers().empty() || KnownSize(*edge).value_or(INT64_MAX) <= Shapes::kMaxContents;
}

// Whether it reads as many elements as it writes, so that a copy to the host costs no more before it than after.
bool KeepsCount(const Node& node) {
  constexpr std::string_view kOperators[] = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"};
  return std::ranges::count(kOperators, node.op) > 0;
}

// A node with its device code. The core's operation still infers its shapes.
class OnDevice final : public Operation {
 public:
  OnDevice(const Node& node, const Implementation& implementation, std::vector<int64_t> results)
      : record_(*node.record),
        operation_(node.operation),
        code_(implementation.code),
        label_(node.label),
        results_(std::move(results)) {
    record_.traits.strided |= ~implementation.record->needs.on_host;
    record_.traits.widen = Widen::kNothing;
  }

  const Operator& record() const { return record_; }

  void Infer(Shapes& io) const override { operation_->Infer(io); }
  void Run(Call& call) const override {
    Step step(call, label_, results_);
    code_->Run(step);
  }

 private:
  Operator record_;
  std::shared_ptr<const Operation> operation_;
  std::shared_ptr<const DeviceCode> code_;
  std::string label_;
  std::vector<int64_t> results_;
};

struct Transfer {
  bool to_host;

  void Infer(Shapes& io) const { io.Out(0) = io.In(0); }

  void Run(Call& call) const {
    Stream& stream = static_cast<const RunContext&>(call.context()).stream;
    const Tensor& x = call.In(0);
    call.Set(0, to_host ? stream.Download(Dense(stream, x)) : stream.Upload(Dense(call.context(), x), stream.arena()));
  }
};

constexpr Operator kTransfer = {"cuda:Transfer", {.strided = 1, .impure = true}};

enum class Side : uint8_t { kHost, kDevice };

class Placer {
 public:
  Placer(Graph& graph, const Gpu& gpu) : graph_(graph), gpu_(gpu) {
    for (const Node& node : graph.nodes) implementations_.emplace(&node, node);
    FindWantedOnHost();
    FindWeightOrders();
  }

  Borders PlaceRegion() {
    for (const Edge* input : graph_.inputs) {
      borders_.input_on_host.push_back(wanted_on_host_.contains(input));
      if (wanted_on_host_.contains(input)) on_host_.Add(*input);
    }
    FindSharedBuffers();
    for (size_t output = 0; output < graph_.outputs().size(); ++output)
      results_.emplace(graph_.outputs()[output], output);
    PlaceNodes();
    for (const Edge* output : graph_.outputs()) borders_.output_on_host.push_back(SideOf(*output) == Side::kHost);
    for (Edge* output : graph_.outputs()) Own(*output);
    return borders_;
  }

 private:
  bool FeedsHost(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](const Edge* edge) { return wanted_on_host_.contains(edge); });
  }

  // Goes backwards: a size that is computed from a few numbers is computed on the host, from inputs that arrive there.
  void FindWantedOnHost() {
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (ReadsOnlyShapes(*node)) continue;
      const Implementation& implementation = implementations_.at(&*node);
      const bool reads_little = KeepsCount(*node) || std::ranges::all_of(node->inputs, IsSmall);
      const bool wholly = !implementation || (FeedsHost(*node) && reads_little);
      for (size_t input = 0; input < node->InputCount(); ++input) {
        if (node->In(input) != nullptr && (wholly || Needs::Has(implementation.record->needs.on_host, input))) {
          wanted_on_host_.insert(node->In(input));
        }
      }
    }
  }

  // Widening keeps the layout, so narrow weights are uploaded in the order that their reader wants of the wide ones.
  void FindWeightOrders() {
    for (const Node& node : graph_.nodes) {
      const std::shared_ptr<const DeviceCode>& code = implementations_.at(&node).code;
      for (size_t input = 0; input < node.InputCount() && code != nullptr; ++input) {
        const Edge* const weights = StoredWeights(node.In(input));
        if (weights == nullptr || !weights->constant) continue;
        const Shape order = code->OrderOf(input, weights->constant.shape());
        if (!order.empty()) orders_.emplace(weights, order);
      }
    }
  }

  // An input may be written over if one node alone reads its elements, directly or through a slice.
  void FindSharedBuffers() {
    std::unordered_map<const Edge*, int64_t> shape_reads;
    for (const Node& node : graph_.nodes) {
      for (const Edge* input : node.inputs) shape_reads[input] += ReadsOnlyShapes(node);
    }
    const auto only_for = [&](const Edge* edge, int64_t reads) {
      return edge->readers().size() - shape_reads[edge] == reads;
    };
    const std::vector<Edge*>&inputs = graph_.inputs, &outputs = graph_.outputs();
    borders_.output_shares_input.assign(outputs.size(), -1);
    for (const Node& node : graph_.nodes) {
      const Implementation& implementation = implementations_.at(&node);
      if (!implementation) continue;
      size_t output = implementation.record->needs.first_cache_output;
      for (size_t input = 0; input < node.InputCount() && output < node.outputs.size(); ++input) {
        if (!Needs::Has(implementation.record->needs.caches, input)) continue;
        const auto past = std::ranges::find(inputs, node.In(input));
        const auto present = std::ranges::find(outputs, node.outputs[output++]);
        if (past == inputs.end() || present == outputs.end()) continue;
        const auto is_its_start = [&](const Edge* edge) {
          return edge != nullptr && edge->producer() != nullptr && edge->producer()->op == "Slice" &&
                 edge->producer()->In(0) == *past && only_for(edge, 1);
        };
        const int64_t slices = node.op == kBufferedAttention ? std::ranges::count_if(node.inputs, is_its_start) : 0;
        if (only_for(*past, 1 + slices))
          borders_.output_shares_input[present - outputs.begin()] = past - inputs.begin();
      }
    }
  }

  void PlaceNodes() {
    for (Node& node : graph_.nodes) {
      const Implementation& implementation = implementations_.at(&node);
      if (!node.op.starts_with("cuda:") && (on_host_.Admits(node, FeedsHost(node)) || !implementation)) {
        PlaceOnHost(node);
      } else {
        PlaceOnDevice(node, implementation);
      }
    }
  }

  void PlaceOnHost(Node& node) {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      Edge* edge = node.inputs[input];
      if (edge != nullptr) ReadsOnlyShapes(node) ? Own(*edge) : Route({&node, input}, *edge, Side::kHost);
    }
    for (const Edge* output : node.outputs) {
      if (output != nullptr) on_host_.Add(*output);
    }
    if (node.fallback == nullptr) return;
    for (const Node& inner : node.fallback->nodes) {
      for (Edge* input : inner.inputs) {
        if (input != nullptr) Own(*input);
      }
    }
  }

  void PlaceOnDevice(Node& node, const Implementation& implementation) {
    const Needs& needs = implementation.record->needs;
    for (size_t input = 0; input < node.InputCount(); ++input) {
      Edge* edge = node.inputs[input];
      if (edge == nullptr) continue;
      const bool is_argument =
          Needs::Has(needs.as_arguments, input) && SideOf(*edge) == Side::kHost && KnownSize(*edge) == 1;
      const bool on_host = is_argument || Needs::Has(needs.on_host, input);
      Route({&node, input}, *edge, on_host ? Side::kHost : Side::kDevice);
    }
    if (node.fallback != nullptr) PlaceFallback(node);
    if (implementation.code == nullptr) return;
    std::vector<int64_t> results;
    for (const Edge* output : node.outputs) results.push_back(results_.contains(output) ? results_[output] : -1);
    const auto operation = std::make_shared<OnDevice>(node, implementation, std::move(results));
    node.record = &operation->record();
    node.operation = operation;
  }

  void PlaceFallback(const Node& node) {
    // Only this node holds it.
    Graph& fallback = *std::const_pointer_cast<Graph>(node.fallback);
    Placer inner(fallback, gpu_);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input] != nullptr && SideOf(*node.inputs[input]) == Side::kHost) {
        inner.on_host_.Add(*fallback.inputs[input]);
      }
    }
    inner.PlaceNodes();
    inner.Route({nullptr, 0}, *fallback.outputs().front(), Side::kDevice);
  }

  Side SideOf(const Edge& edge) const {
    return on_host_.Has(edge) || (edge.constant && edge.constant.device() == nullptr) ? Side::kHost : Side::kDevice;
  }

  // The caller's weights last only as long as the call that compiles.
  static void Own(Edge& edge) {
    if (edge.constant && edge.constant.buffer().allocator() == nullptr) edge.constant = edge.constant.Clone();
  }

  // Gives a reader of `edge` a copy on that side, unless it lies there.
  void Route(Reader reader, Edge& edge, Side side) {
    if (SideOf(edge) == side) return Own(edge);
    Edge*& copy = copies_[&edge];
    if (copy == nullptr) {
      copy = graph_.AddEdge(edge.name);
      copy->info = edge.info;
      if (edge.constant) {
        copy->constant = Uploaded(edge.constant, orders_[&edge]);
      } else {
        AddTransfer(edge, *copy, side, reader.node != nullptr ? reader.node->place : graph_.nodes.end());
      }
    }
    graph_.Redirect(reader, *copy);
  }

  Tensor Uploaded(const Tensor& constant, const Shape& order) const {
    const Tensor arranged = order.empty() ? constant : Dense(Context(), constant.Permuted(order));
    Tensor copy = gpu_.Allocate(arranged.type(), arranged.shape());
    gpu_.Copy(arranged, copy);
    return order.empty() ? copy : copy.Strided(constant.shape(), DenseStrides(constant.shape(), order));
  }

  void AddTransfer(Edge& edge, Edge& copy, Side side, Graph::Place before) {
    const bool to_host = side == Side::kHost;
    if (to_host) on_host_.Add(copy);
    borders_.downloads += to_host;
    graph_.Insert(before, {.op = std::string(kTransfer.name),
                           .label = Format("the copy of {} to the {}", Quoted{edge.name}, to_host ? "host" : "device"),
                           .inputs = {&edge},
                           .outputs = {&copy},
                           .record = &kTransfer,
                           .operation = Share(new OperationOf<Transfer>({to_host}))});
  }

  Graph& graph_;
  const Gpu& gpu_;
  std::unordered_map<const Node*, Implementation> implementations_;
  std::unordered_set<const Edge*> wanted_on_host_;
  std::unordered_map<const Edge*, Shape> orders_;
  ShapeArithmetic on_host_;
  std::unordered_map<const Edge*, Edge*> copies_;  // On the other side.
  std::unordered_map<const Edge*, int64_t> results_;
  Borders borders_;
};

}  // namespace

bool ShapeArithmetic::Admits(const Node& node, bool of_any_size) {
  const auto at_hand = [&](const Edge* edge) { return edge == nullptr || edge->constant || Has(*edge); };
  const bool computes = !node.record->traits.impure && std::ranges::all_of(node.inputs, at_hand) &&
                        (of_any_size || std::ranges::all_of(node.outputs, IsSmall));
  if (!computes && !ReadsOnlyShapes(node)) return false;
  for (const Edge* output : node.outputs) {
    if (output != nullptr) Add(*output);
  }
  return true;
}

Borders Place(Graph& graph, const Gpu& gpu) { return Placer(graph, gpu).PlaceRegion(); }

}  // namespace ortolan::cuda
