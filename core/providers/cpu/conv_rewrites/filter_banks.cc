#include <algorithm>
#include <unordered_map>

#include "ops/common/sliced_weights.h"
#include "ops/common/tensors.h"
#include "ops/math/scalar_step.h"
#include "passes/engine/fusion_log.h"
#include "providers/cpu/conv_rewrites/rewrites.h"
#include "providers/cpu/conv_rewrites/spectrum.h"

namespace ortolan {
namespace {

using Bank = std::vector<Node*>;

bool IsFloat32Constant(const Edge* edge) {
  return edge != nullptr && edge->constant && edge->constant.type() == DataType::kFloat32 && edge->constant.size() > 0;
}

// A view of the weights that has an output along its first axis.
Tensor FiltersOf(const Node& node) {
  return node.op == "Conv" ? node.In(1)->constant : node.In(1)->constant.Permuted(Shape{1, 0});
}

// A product belongs to a bank only if it could be half of a Fourier transform. An activation is better left in its
// convolution.
bool MayJoin(const Node& node) {
  const bool convolves = node.op == "Conv";
  if ((!convolves && node.op != "ortolan:Linear") || !IsFloat32Constant(node.In(1)) || node.fallback != nullptr ||
      !node.outputs.front()->info.shape) {
    return false;
  }
  const Tensor& weights = node.In(1)->constant;
  if (!convolves) return weights.rank() == 2 && node.In(2) == nullptr && 2 * weights.dim(1) >= weights.dim(0);
  const auto activates = [](const Reader& reader) { return reader.node != nullptr && ActivationOf(*reader.node); };
  return weights.rank() >= 3 && weights.dim(1) == 1 && node.attributes.Int("group", 1) == 1 &&
         (node.In(2) == nullptr || (IsFloat32Constant(node.In(2)) && node.In(2)->constant.size() == weights.dim(0))) &&
         std::ranges::none_of(node.outputs.front()->readers(), activates);
}

bool HaveOneWindow(const Node& a, const Node& b) {
  return a.op == b.op && a.attributes == b.attributes &&
         std::ranges::equal(std::span<const int64_t>(FiltersOf(a).shape()).subspan(1),
                            std::span<const int64_t>(FiltersOf(b).shape()).subspan(1));
}

// Whether a convolution's windows are runs of one signal, with no more padding than is cheap to copy.
bool ReadsFrames(const Node& conv) {
  const auto all_at_most = [&](std::string_view name, int64_t most) {
    return std::ranges::all_of(conv.attributes.Ints(name), [&](int64_t value) { return value <= most; });
  };
  return FiltersOf(conv).rank() == 3 && all_at_most("dilations", 1) && all_at_most("pads", FiltersOf(conv).dim(2));
}

Tensor BiasesOf(const Context& context, const Node& node) {
  const int64_t count = FiltersOf(node).dim(0);
  return Dense(context, node.In(2) != nullptr ? node.In(2)->constant : Tensor::Scalar(0.0F).BroadcastTo({count}))
      .ViewAs({count});
}

void JoinBank(Graph& graph, const Bank& bank, const Context& context, FusionLog* log) {
  const Node& first = *bank.front();
  const bool convolves = first.op == "Conv", merges = convolves && bank.size() > 1;
  const bool may_transform = AreOnlySquared(bank) && (!convolves || ReadsFrames(first));
  if (!merges && !may_transform) return;

  Shape widths;
  std::vector<Tensor> own_filters, own_biases;
  for (const Node* node : bank) {
    widths.push_back(own_filters.emplace_back(FiltersOf(*node)).dim(0));
    own_biases.push_back(BiasesOf(context, *node));
  }
  const Tensor weights = Concatenated(context, own_filters, 0), biases = Concatenated(context, own_biases, 0);
  const bool biased = std::ranges::any_of(biases.values<float>(), [](float bias) { return bias != 0; });

  Patch patch(*bank.front(), kJoinsFilterBanks.makes);
  Wire joined =
      may_transform && !biased
          ? TransformIfFourier(patch, context, weights.ViewAs({weights.dim(0), weights.size() / weights.dim(0)}))
          : Wire();
  FusionLog::Entry entry = {joined ? "Fourier transform" : "merged convolutions", first.label,
                            std::vector(bank.size(), first.op)};
  if (!joined && !merges) return;
  if (!joined)
    joined = patch.Op("Conv", {patch.In(0), patch.Constant(weights), biased ? patch.Constant(biases) : Wire()},
                      first.attributes);
  const Wires parts =
      bank.size() == 1 ? Wires{joined}
                       : patch.Op("Split", {joined, patch.Ints(widths)}, {{"axis", convolves ? 1 : -1}}, bank.size());
  patch.Replace(parts.front());
  if (!patch.Apply(graph)) return;
  for (size_t i = 1; i < bank.size(); ++i) {
    graph.Forward(*bank[i]->outputs.front(), *parts[i].edge());
    graph.RemoveIfUnread(*bank[i]);
  }
  if (log != nullptr) log->Add(std::move(entry));
}

}  // namespace

void JoinFilterBanks(Graph& graph, const Provider& provider, const Context& context, FusionLog* log) {
  constexpr size_t kMostBanksOfInput = 8;  // Keeps the search linear.
  std::unordered_map<const Edge*, std::vector<size_t>> banks_of_input;
  std::vector<Bank> banks;
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) JoinFilterBanks(*body.graph, provider, context, log);
    if (node.provider != &provider || !MayJoin(node)) continue;
    std::vector<size_t>& known = banks_of_input[node.In(0)];
    const auto found =
        std::ranges::find_if(known, [&](size_t bank) { return HaveOneWindow(*banks[bank].front(), node); });
    if (found != known.end()) {
      banks[*found].push_back(&node);
    } else if (known.size() < kMostBanksOfInput) {
      known.push_back(banks.size());
      banks.push_back({&node});
    }
  }
  for (const Bank& bank : banks) JoinBank(graph, bank, context, log);
}

}  // namespace ortolan
