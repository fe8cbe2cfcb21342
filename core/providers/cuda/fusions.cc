#include "providers/cuda/fusions.h"

#include <array>
#include <map>

#include "graph/shapes.h"
#include "ops/common/conversions.h"
#include "ops/linear/matmul.h"
#include "ops/math/scalar_step.h"
#include "ops/nn/conv.h"
#include "ops/nn/images.h"
#include "passes/engine/pattern.h"
#include "providers/cuda/ops/catalog.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

// These have a shape rule here, and their code in ops/.
struct OnlyOnDevice {
  void Run(Call& /*call*/) const { Fail(ErrorCode::kFail, "internal error: a fused node was left on the host"); }
};

struct ActivatedSum : OnlyOnDevice {
  explicit ActivatedSum(const Attributes& /*attributes*/) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io);
    Dims shape;
    for (size_t input = 0; input < io.InputCount(); ++input) shape = Broadcast(shape, io.Shape(input));
    io.Out(0).shape = std::move(shape);
  }
};

struct ActivatedConv : OnlyOnDevice {
  Convolution convolution;

  explicit ActivatedConv(const Attributes& attributes) : convolution(attributes) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io);
    io.Out(0).shape = convolution.OutputShape(io.Shape(0), io.Shape(1));
    RequireShape(io, 2, "the bias", {io.Shape(1)[0]});
  }
};

struct NarrowWeights : OnlyOnDevice {
  explicit NarrowWeights(const Attributes& /*attributes*/) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(0);
    io.Out(0).shape = MatMulShape(io.Shape(0), io.Shape(1));
    RequireShape(io, 2, "the bias", {io.Shape(1)[1]});
  }
};

struct BufferedAttention : OnlyOnDevice {
  static constexpr size_t kFirstPast = 6, kFirstBuffer = 8;

  std::shared_ptr<const Operation> attention;

  void Infer(Shapes& io) const {
    attention->Infer(io);
    for (const size_t cache : {0, 1}) {
      const Dim needed = (*io.Out(1 + cache).shape)[2], rows = io.Shape(kFirstBuffer + cache, 4)[2];
      Require(MayBeAtLeast(rows, needed), "a shared buffer of {} rows cannot hold {} tokens", rows, needed);
      io.Out(1 + cache) = io.In(kFirstBuffer + cache);
    }
  }
};

constexpr Traits kFusedTraits = {.inputs = {1, 3}, .strided = Traits::kAllInputs, .impure = true};
constexpr Operator kFusedOperators[] = {Define<ActivatedSum>(kActivatedSum, kFusedTraits),
                                        Define<ActivatedConv>(kActivatedConv, kFusedTraits),
                                        Define<NarrowWeights>(kNarrowLinear, kFusedTraits)};
constexpr Operator kBufferedRecord = {kBufferedAttention, {.strided = Traits::kAllInputs, .impure = true}};

Attributes With(Attributes attributes, const ScalarFunction& activation) {
  attributes.Set({"activation", static_cast<int64_t>(activation.op)});
  attributes.Set({"alpha", activation.alpha});
  attributes.Set({"beta", activation.beta});
  return attributes;
}

bool RunsOnFloats(const Node& node) { return IsFloat(node.In(0)->info.type) && Implementation(node); }

bool IsDepthwise(const Node& conv) {
  const std::optional<Dims>& weights = conv.In(1)->info.shape;
  return conv.attributes.Int("group", 1) > 1 && weights && (*weights)[1] == 1;
}

Wires InputsOf(Patch& patch, const Node& node) {
  Wires inputs;
  for (size_t input = 0; input < node.InputCount(); ++input) inputs.push_back(patch.Use(node.In(input)));
  return inputs;
}

bool KeepWeightsNarrow(Patch& patch, const Context& /*context*/) {
  Wires inputs = patch.Inputs();
  inputs[1] = patch.Use(StoredWeights(inputs[1].edge()));
  return inputs[1].edge() != patch.In(1).edge() && patch.Replace(patch.Op(kNarrowLinear, inputs));
}

// cuBLAS adds no bias, so that becomes the start of a sum which the next nodes can join.
bool TakeOutBias(Patch& patch, const Context& /*context*/) {
  const Node& node = patch.root();
  const bool convolves = node.op == "Conv";
  const Wire bias = patch.Optional(2);
  if (!bias.constant() || !patch.In(1).constant() || !RunsOnFloats(node) || (convolves && IsDepthwise(node)))
    return false;
  Shape shape(convolves ? *patch.In(1).rank() - 1 : 1, 1);
  shape[0] = bias.constant()->size();
  return patch.Replace(patch.Op(node.op, {patch.In(0), patch.In(1)}, node.attributes) +
                       patch.Constant(bias.constant()->ViewAs(shape)));
}

bool JoinSums(Patch& patch, const Context& /*context*/) {
  for (const size_t side : {0, 1}) {
    Node* inner = MadeBy(patch.In(side).edge(), "Add");
    if (inner == nullptr || inner->outputs[0]->readers().size() > 1 || !RunsOnFloats(*inner)) continue;
    Wires inputs = InputsOf(patch, *inner);
    inputs.push_back(patch.In(1 - side));
    patch.Absorb(*inner);
    return patch.Replace(patch.Op(kActivatedSum, inputs, With({}, {})));
  }
  return false;
}

bool AbsorbActivation(Patch& patch, const Context& /*context*/) {
  const std::optional<ScalarFunction> activation = ActivationOf(patch.root());
  Node* inner = activation ? patch.In(0).edge()->producer() : nullptr;
  if (inner == nullptr) return false;
  const bool sums =
      inner->op == "Add" || (inner->op == kActivatedSum && ActivationIn(inner->attributes).op == ScalarOp::kIdentity);
  if (!(sums || (inner->op == "Conv" && IsDepthwise(*inner))) || !RunsOnFloats(*inner)) return false;
  patch.Absorb(*inner);
  return patch.Replace(
      patch.Op(sums ? kActivatedSum : kActivatedConv, InputsOf(patch, *inner), With(inner->attributes, *activation)));
}

bool Holds(const Edge* edge, int64_t value) {
  return edge != nullptr && edge->constant && edge->constant.size() == 1 && ToInteger(edge->constant) == value;
}

// The Slice along the tokens that makes a value, or null.
const Node* TokenSlice(const Edge* edge) {
  const Node* slice = MadeBy(edge, "Slice");
  return slice != nullptr && Holds(slice->In(3), 2) && slice->In(4) == nullptr ? slice : nullptr;
}

// The core lowers MultiHeadAttention with a shared buffer to: past = buffer[:n], present = attention's, and
// TensorScatter(buffer, present[n:], n). Gives the output of the attention that is that present, or null.
const Edge* PresentBehind(const Node& scatter) {
  const Node *fresh = TokenSlice(scatter.In(1)), *starts = MadeBy(scatter.In(2), "Expand");
  const Node* attention = fresh != nullptr ? fresh->In(0)->producer() : nullptr;
  if (attention == nullptr || attention->op != "com.microsoft:MultiHeadAttention") return nullptr;
  if (!Implementation(*attention) || !Implementation(scatter)) return nullptr;
  const Edge *present = fresh->In(0), *length = fresh->In(1);
  const int64_t output = std::ranges::find(attention->outputs, present) - attention->outputs.begin();
  const Node* past =
      output == 1 || output == 2 ? TokenSlice(attention->In(BufferedAttention::kFirstPast + output - 1)) : nullptr;
  const bool fits = past != nullptr && past->In(0) == scatter.In(0) && Holds(past->In(1), 0) && past->In(2) == length &&
                    Holds(fresh->In(2), INT64_MAX) && starts != nullptr && starts->In(0) == length &&
                    scatter.attributes.Int("axis", -2) == -2;
  return fits && fresh->outputs[0]->readers().size() == 1 ? present : nullptr;
}

// How many of a present's readers serve only that scatter: its slice, and perhaps a node that finds the batch size.
int64_t ReadsFor(const Node& scatter, const Edge* present) {
  const Edge* batch = scatter.In(2)->producer()->In(1);
  const bool finds_batch =
      batch->producer() != nullptr && batch->readers().size() == 1 && scatter.In(2)->readers().size() == 1;
  return 1 + (finds_batch ? std::ranges::count(batch->producer()->inputs, present) : 0);
}

}  // namespace

ScalarFunction ActivationIn(const Attributes& attributes) {
  return {static_cast<ScalarOp>(attributes.Int("activation")), attributes.Float("alpha"), attributes.Float("beta")};
}

void AddFusedOperators(Registry& registry) {
  for (const Operator& record : kFusedOperators) registry.Add(record);
}

Rules DeviceRules() {
  static constexpr Rule kRules[] = {{"Conv", TakeOutBias, "", {.makes = "Add"}},
                                    {"ortolan:Linear", KeepWeightsNarrow, "", {.makes = kNarrowLinear}},
                                    {"ortolan:Linear", TakeOutBias, "", {.makes = "Add"}},
                                    {"Add", JoinSums, "", {.makes = kActivatedSum}},
                                    {"", AbsorbActivation, "", {.makes = "cuda:ActivatedConv cuda:ActivatedSum"}}};
  return kRules;
}

void FuseBufferedAttention(Graph& graph) {
  std::map<const Edge*, Node*> scatters;
  for (Node& node : graph.nodes) {
    const Edge* present = node.op == "TensorScatter" ? PresentBehind(node) : nullptr;
    if (present != nullptr && present->readers().size() == ReadsFor(node, present)) scatters[present] = &node;
  }
  for (Node& node : graph.nodes) {
    if (node.outputs.size() < 3 || !scatters.contains(node.outputs[1]) || !scatters.contains(node.outputs[2])) continue;
    // The node changes in place. Its old presents lose their last readers with the scatters.
    const std::array<Node*, 2> pair = {scatters[node.outputs[1]], scatters[node.outputs[2]]};
    node.op = kBufferedAttention;
    node.record = &kBufferedRecord;
    node.operation = Share(new OperationOf<BufferedAttention>({{}, node.operation}));
    std::vector<Edge*> outputs = node.outputs.vector();
    for (const size_t cache : {0, 1}) {
      Edge *buffer = pair[cache]->In(0), *updated = graph.AddEdge(pair[cache]->outputs[0]->name);
      graph.Redirect({&node, node.inputs.size()}, *buffer);
      updated->info = buffer->info;
      outputs[1 + cache] = updated;
      graph.Forward(*pair[cache]->outputs[0], *updated);
    }
    Graph::SetOutputs(node, std::move(outputs));
    for (Node* scatter : pair) graph.RemoveIfUnread(*scatter);
  }
}

}  // namespace ortolan::cuda
