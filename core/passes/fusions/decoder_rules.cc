// What surrounds attention in a language model: rotary embedding, the cache of keys and values, and gated MLPs.

#include "ops/common/conversions.h"
#include "ops/math/scalar_step.h"
#include "passes/engine/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// Whether a value is a tensor [batch, heads, tokens, size] that attention's kernels can take.
bool IsHeads(const Edge* edge) {
  const ValueInfo& info = edge->info;
  return info.shape && info.shape->size() == 4 && IsFloat(info.type) && info.type != DataType::kFloat64;
}

bool IsAxis(int64_t axis, int64_t wanted) { return axis == wanted || axis == wanted - 4; }

std::optional<int64_t> IntegerOf(const Edge* edge) {
  const bool fits = edge != nullptr && edge->constant && edge->constant.size() == 1 && IsInteger(edge->info.type);
  return fits ? std::optional(ToInteger(edge->constant)) : std::nullopt;
}

// The heads of which `part` is the first half (0) or the second (1), or null.
Edge* WholeOf(const Edge* part, int64_t half) {
  const Node* node = part->producer();
  Edge* whole = node != nullptr ? node->In(0) : nullptr;
  if (whole == nullptr || !IsHeads(whole) || !IsHeads(part)) return nullptr;
  const Dim& size = part->info.shape->back();
  if (!size.known() || whole->info.shape->back() != size * 2) return nullptr;
  if (node->op == "Split") return node->outputs.size() == 2 && node->outputs[half] == part ? whole : nullptr;
  if (node->op != "Slice" || !IsAxis(IntegerOf(node->In(3)).value_or(0), 3)) return nullptr;
  const std::optional<int64_t> start = IntegerOf(node->In(1));
  const bool in_place = start == half * size.value() || start == (half - 2) * size.value();
  return in_place && (node->In(4) == nullptr || IntegerOf(node->In(4)) == 1) ? whole : nullptr;
}

// The heads x for which `swapped` is Concat(-second half of x, first half), or null.
Edge* Unswapped(const Edge* swapped) {
  const Node* concat = MadeBy(swapped, "Concat");
  if (concat == nullptr || concat->InputCount() != 2 || !IsAxis(concat->attributes.Int("axis"), 3)) return nullptr;
  const Node* negation = MadeBy(concat->In(0), "Neg");
  Edge* whole = negation != nullptr && concat->In(1) != nullptr ? WholeOf(negation->In(0), 1) : nullptr;
  return whole != nullptr && whole == WholeOf(concat->In(1), 0) ? whole : nullptr;
}

bool FuseRotation(Patch& patch, const Context& /*context*/) {
  for (const size_t side : {0, 1}) {
    Node *straight = MadeBy(patch.In(side).edge(), "Mul"), *turned = MadeBy(patch.In(1 - side).edge(), "Mul");
    if (straight == nullptr || turned == nullptr) return false;
    for (const size_t factor : {0, 1}) {
      Edge* x = Unswapped(turned->In(factor));
      if (x == nullptr || (straight->In(0) != x && straight->In(1) != x)) continue;
      Node *concat = turned->In(factor)->producer(), *negation = concat->In(0)->producer();
      for (Node* node : {straight, turned, concat, negation, negation->In(0)->producer(), concat->In(1)->producer()}) {
        patch.Absorb(*node);
      }
      patch.KeepFallback();
      const Wire cosines = patch.Use(straight->In(straight->In(0) == x ? 1 : 0));
      return patch.Replace(
          patch.Op("ortolan:RotateHalves", {patch.Use(x), cosines, patch.Use(turned->In(1 - factor))}));
    }
  }
  return false;
}

// A cache is an input of the graph that gains tokens.
bool FindCache(Patch& patch, const Context& /*context*/) {
  if (patch.InputCount() != 2 || !IsAxis(patch.attributes().Int("axis"), 2)) return false;
  const Edge* past = patch.In(0).edge();
  return past->producer() == nullptr && !past->constant && IsHeads(past) && IsHeads(patch.In(1).edge()) &&
         patch.Replace(patch.Op("ortolan:Append", patch.Inputs()));
}

// Whether two values are parts of one product, or can become that.
bool AreSiblings(const Edge* a, const Edge* b) {
  const Node *first = a->producer(), *second = b->producer();
  if (first == nullptr || second == nullptr || first->op != second->op) return false;
  const bool products = first->op == "MatMul" || first->op == "com.microsoft:MatMulNBits";
  const auto has_weights = [](const Node* node) { return static_cast<bool>(StoredWeights(node->In(1))->constant); };
  return (first->op == "Split" || (products && has_weights(first) && has_weights(second))) &&
         first->In(0) == second->In(0) && a->info.shape && !a->info.shape->empty() && a->info.shape == b->info.shape;
}

bool FuseGate(Patch& patch, const Context& /*context*/) {
  for (const size_t side : {0, 1}) {
    Node* node = patch.In(side).edge()->producer();
    const Wire value = patch.In(1 - side);
    const std::optional<ScalarFunction> activation = node != nullptr ? ActivationOf(*node) : std::nullopt;
    if (!activation || activation->op > ScalarOp::kGeluTanh || !AreSiblings(node->In(0), value.edge())) continue;
    if (!IsFloat(value.type()) || value.type() == DataType::kFloat64) return false;
    patch.Absorb(*node);
    const Attributes attributes = {
        {"activation", static_cast<int64_t>(activation->op)}, {"alpha", activation->alpha}, {"beta", activation->beta}};
    return patch.Replace(patch.Op("ortolan:Gate", {patch.Use(node->In(0)), value}, attributes));
  }
  return false;
}

}  // namespace

Rules DecoderRules() {
  static constexpr Rule kRules[] = {
      {"Add", FuseRotation, "rotary embedding", {.matches = "Neg", .makes = "ortolan:RotateHalves"}},
      {"Concat", FindCache, "growing cache", {.makes = "ortolan:Append"}},
      {"Mul", FuseGate, "gate", {.matches = "Gelu Relu Sigmoid Split Swish Tanh", .makes = "ortolan:Gate"}}};
  return kRules;
}

}  // namespace ortolan
