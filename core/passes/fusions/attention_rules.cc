// Finds MatMul(Softmax(MatMul(q, k) + mask), v), with constant factors anywhere before the mask. The fused operator
// reads any strides, so however an exporter splits and transposes the heads needs no matching.

#include <cmath>

#include "base/format.h"
#include "passes/engine/pattern.h"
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
  while (scaled.edge->readers().size() == 1 && scaled.nodes.size() < kMostFactors) {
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

// PyTorch gives zeros where every key is masked, and writes that as Where(IsNaN(p), 0, p). It also hides a NaN that
// comes from a query or a key.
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

// The elements of a short list of integers, as far as they are known.
std::optional<Dims> ContentsOf(const Edge* list) {
  const Tensor& constant = list->constant;
  if (!constant || !IsInteger(constant.type()) || constant.size() > kMaxRank) return list->contents;
  return ToDims(ToIntegers(constant));
}

bool IsTranspose(const Node* node, const std::vector<int64_t>& order) {
  return node != nullptr && node->attributes.Ints("perm") == order;
}

// PyTorch transposes keys as a stack of matrices, between two Reshapes.
bool TransposeDirectly(Patch& patch, const Context& /*context*/) {
  const Node* transpose = MadeBy(patch.In(0).edge(), "Transpose");
  const Node* stack = IsTranspose(transpose, {0, 2, 1}) ? MadeBy(transpose->In(0), "Reshape") : nullptr;
  if (stack == nullptr) return false;
  const std::optional<Dims>&shape = stack->In(0)->info.shape, sizes = ContentsOf(stack->In(1));
  if (!shape || shape->size() != 4 || !sizes || sizes->size() != 3) return false;
  const Dims& x = *shape;
  return (*sizes)[1] == x[2] && (*sizes)[2] == x[3] &&
         patch.root().outputs.front()->info.shape == Dims{x[0], x[1], x[3], x[2]} &&
         patch.Replace(patch.Op("Transpose", {patch.Use(stack->In(0))}, {{"perm", Shape{0, 1, 3, 2}}}));
}

// Reshape(Expand(Unsqueeze(x, 2))), by which exporters repeat each head of x for the query heads that it serves.
struct Repeat {
  Node *unsqueeze, *expand, *reshape;
};

std::optional<Repeat> RepeatOf(const Edge* repeated) {
  Node* reshape = MadeBy(repeated, "Reshape");
  Node* expand = reshape != nullptr ? MadeBy(reshape->In(0), "Expand") : nullptr;
  Node* unsqueeze = expand != nullptr ? MadeBy(expand->In(0), "Unsqueeze") : nullptr;
  if (unsqueeze == nullptr) return std::nullopt;
  const std::optional<Dims>&shape = unsqueeze->In(0)->info.shape, axes = ContentsOf(unsqueeze->In(1));
  if (!shape || shape->size() != 4 || (axes != Dims{2} && axes != Dims{-3})) return std::nullopt;
  if (repeated->readers().size() > 1 || reshape->In(0)->readers().size() > 1 || expand->In(0)->readers().size() > 1)
    return std::nullopt;
  return Repeat{unsqueeze, expand, reshape};
}

// Replaces attention over repeated heads by grouped attention. `key` is [batch, heads, tokens, size], not transposed.
bool ShareHeads(Patch& patch, const Edge* key, Attributes attributes) {
  const std::optional<Repeat> keys = RepeatOf(key), values = RepeatOf(patch.In(2).edge());
  if (!keys || !values) return false;
  Wires inputs = {patch.In(0), patch.Use(keys->unsqueeze->In(0)), patch.Use(values->unsqueeze->In(0)),
                  patch.Optional(3)};
  for (const Repeat& repeat : {*keys, *values}) {
    for (Node* node : {repeat.unsqueeze, repeat.expand, repeat.reshape}) patch.Absorb(*node);
    inputs.insert(inputs.end(), {patch.Use(repeat.expand->In(1)), patch.Use(repeat.reshape->In(1))});
  }
  patch.KeepFallback();
  return patch.Replace(patch.Op("ortolan:GroupedAttention", inputs, std::move(attributes)));
}

bool ShareHeadsOfFused(Patch& patch, const Context& /*context*/) {
  Node* transpose = MadeBy(patch.In(1).edge(), "Transpose");
  if (!IsTranspose(transpose, {0, 1, 3, 2})) return false;
  patch.Absorb(*transpose);
  return ShareHeads(patch, transpose->In(0), patch.attributes());
}

bool ShareHeadsOfStandard(Patch& patch, const Context& /*context*/) {
  Attributes attributes = patch.attributes();
  const bool plain = attributes.Float("softcap", 0) == 0 && attributes.Int("left_window_size", -1) == -1 &&
                     attributes.Int("right_window_size", -1) == -1;
  attributes.Set({"zero_when_all_masked", true});
  return plain && patch.InputCount() <= 4 && patch.OutputCount() == 1 && patch.In(0).rank() == 4 &&
         ShareHeads(patch, patch.In(1).edge(), std::move(attributes));
}

bool FuseAttention(Patch& patch, const Context& /*context*/) {
  Edge* weights = SkipNanGuard(patch, patch.In(0).edge());
  Node* softmax = MadeBy(weights, "Softmax");
  const DataType type = patch.In(1).type();
  if (softmax == nullptr || !IsFloat(type)) return false;
  if (!OverLastAxis(*softmax)) return patch.Decline("the Softmax does not run over the last axis");
  if (type == DataType::kFloat64) return patch.Decline("it has no kernel for float64");
  patch.Absorb(*softmax);

  Attributes attributes;
  Edge* masked = softmax->In(0);
  // MaskRules writes this as Where(mask <= level, mask, scores + mask).
  if (Node* fill = MadeBy(masked, "Where"); fill != nullptr && fill->attributes.Has(kFillsScores)) {
    Node *is_low = MadeBy(fill->In(0), "LessOrEqual"), *sum = MadeBy(fill->In(2), "Add");
    const std::optional<double> level = is_low != nullptr ? ScalarOf(is_low->In(1)) : std::nullopt;
    if (!level || sum == nullptr || sum->In(1) != fill->In(1) || is_low->In(0) != fill->In(1)) return false;
    attributes.Set({"fill_level", static_cast<float>(*level)});
    patch.Absorb(*fill);
    patch.Absorb(*is_low);
    masked = fill->In(2);
  }
  Scaled scores = Unscale(masked);
  Edge* mask = nullptr;
  if (Node* sum = MadeBy(masked, "Add")) {
    const size_t side = MadeBy(Unscale(sum->In(0)).edge, "MatMul") != nullptr ? 0 : 1;
    scores = Unscale(sum->In(side));
    mask = sum->In(1 - side);
    patch.Absorb(*sum);
  }
  Node* product = MadeBy(scores.edge, "MatMul");
  if (product == nullptr) {
    const Node* maker = scores.edge->producer();
    return maker != nullptr && patch.Decline(Format("the scores come from {}, and not from a MatMul through factors "
                                                    "and masks that nothing else reads",
                                                    maker->label));
  }
  patch.Absorb(*product);
  const Scaled query = Unscale(product->In(0)), key = Unscale(product->In(1));
  for (const Scaled* scaled : std::initializer_list<const Scaled*>{&scores, &query, &key}) {
    for (Node* node : scaled->nodes) patch.Absorb(*node);
  }
  const auto scale = static_cast<float>(scores.factor * query.factor * key.factor);
  if (!std::isnormal(scale)) return patch.Decline("its factors multiply to more, or less, than float32 holds");

  const bool guarded = weights != patch.In(0).edge();
  attributes.Set({"scale", scale});
  attributes.Set({"zero_when_all_masked", guarded});
  attributes.Set({"zero_when_nan", guarded});
  patch.KeepFallback();
  return patch.Replace(patch.Op("ortolan:Attention",
                                {patch.Use(query.edge), patch.Use(key.edge), patch.In(1), patch.Use(mask)},
                                std::move(attributes)));
}

}  // namespace

Rules AttentionRules() {
  static constexpr Rule kRules[] = {
      {"MatMul", FuseAttention, "attention", {.matches = "Softmax", .makes = "ortolan:Attention"}},
      {"Reshape", TransposeDirectly, "", {.matches = "Attention Softmax", .makes = "Transpose"}},
      {"ortolan:Attention",
       ShareHeadsOfFused,
       "grouped heads",
       {.matches = "Expand", .makes = "ortolan:GroupedAttention"}},
      {"Attention", ShareHeadsOfStandard, "grouped heads", {.matches = "Expand", .makes = "ortolan:GroupedAttention"}},
  };
  return kRules;
}

}  // namespace ortolan
