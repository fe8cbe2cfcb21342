// Finds MatMul(Softmax(MatMul(q, k) + mask), v), with constant factors anywhere before the mask. The fused operator
// reads any strides, so however an exporter splits and transposes the heads needs no matching.

#include <cmath>

#include "passes/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

struct Scaled {
  Edge* edge;
  double factor = 1;
  SmallVector<Node*> nodes;  // Those that apply the factor.
};

// Looks through constant factors that nothing else reads the result of.
Scaled Unscale(Edge* edge) {
  constexpr size_t kMostFactors = 4;
  Scaled scaled{edge};
  while (scaled.edge->readers == 1 && scaled.nodes.size() < kMostFactors) {
    Node* product = MadeBy(scaled.edge, "Mul");
    Node* node = product != nullptr ? product : MadeBy(scaled.edge, "Div");
    if (node == nullptr) break;
    const size_t side = product != nullptr && ScalarOf(node->In(0)) ? 0 : 1;
    const std::optional<double> factor = ScalarOf(node->In(side));
    if (!factor || !std::isnormal(*factor)) break;
    scaled.factor *= product != nullptr ? *factor : 1 / *factor;
    scaled.edge = node->In(1 - side);
    scaled.nodes.push_back(node);
  }
  return scaled;
}

// PyTorch gives zeros where every key is masked, and writes that as Where(IsNaN(p), 0, p).
Edge* SkipNanGuard(Patch& patch, Edge* weights) {
  Node* where = MadeBy(weights, "Where");
  Node* is_nan = where != nullptr ? MadeBy(where->In(0), "IsNaN") : nullptr;
  if (is_nan == nullptr || is_nan->In(0) != where->In(2)) return weights;
  const Tensor& zero = where->In(1)->constant;
  if (!zero || zero.size() != 1 || zero.rank() > 2 || !IsFloat(zero.type()) || ToDouble(zero) != 0) return weights;
  patch.Absorb(*where);
  patch.Absorb(*is_nan);
  return where->In(2);
}

bool OverLastAxis(const Node& softmax) {
  const int64_t axis = softmax.attributes.Int("axis", -1);
  const std::optional<Dims>& shape = softmax.In(0)->info.shape;
  return axis == -1 || (shape && axis == std::ssize(*shape) - 1);
}

bool FuseAttention(Patch& patch, const Context& /*context*/) {
  Edge* weights = SkipNanGuard(patch, patch.In(0).edge());
  Node* softmax = MadeBy(weights, "Softmax");
  const DataType type = patch.In(1).type();
  if (softmax == nullptr || !OverLastAxis(*softmax) || !IsFloat(type) || type == DataType::kFloat64) return false;
  patch.Absorb(*softmax);

  Scaled scores = Unscale(softmax->In(0));
  Edge* mask = nullptr;
  if (Node* sum = MadeBy(softmax->In(0), "Add")) {
    const size_t side = MadeBy(Unscale(sum->In(0)).edge, "MatMul") != nullptr ? 0 : 1;
    scores = Unscale(sum->In(side));
    mask = sum->In(1 - side);
    patch.Absorb(*sum);
  }
  Node* product = MadeBy(scores.edge, "MatMul");
  if (product == nullptr) return false;
  patch.Absorb(*product);
  const Scaled query = Unscale(product->In(0)), key = Unscale(product->In(1));
  for (const Scaled* scaled : std::initializer_list<const Scaled*>{&scores, &query, &key}) {
    for (Node* node : scaled->nodes) patch.Absorb(*node);
  }
  const auto scale = static_cast<float>(scores.factor * query.factor * key.factor);
  if (!std::isnormal(scale)) return false;

  patch.KeepFallback();
  return patch.Replace(patch.Op("ortolan:Attention",
                                {patch.Use(query.edge), patch.Use(key.edge), patch.In(1), patch.Use(mask)},
                                {{"scale", scale}, {"zero_when_all_masked", weights != patch.In(0).edge()}}));
}

}  // namespace

Rules AttentionRules() {
  static constexpr Rule kRules[] = {{"MatMul", FuseAttention}};
  return kRules;
}

}  // namespace ortolan
