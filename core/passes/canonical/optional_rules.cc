// Rewrites that change results, and so are made only where a config entry asks for them.

#include "passes/engine/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// As in onnxruntime, a model's own node of the standard's Gelu has said which one it wants.
bool ApproximateGelu(Patch& patch, const Context& /*context*/) {
  return patch.opset() == Node::kNewestOpset && patch.attributes().String("approximate", "none") == "none" &&
         patch.Upgrade(patch.Inputs(), {{"approximate", "tanh"}});
}

bool SkipInnerCast(Patch& patch, const Context& /*context*/) {
  Node* inner = MadeBy(patch.In(0).edge(), "Cast");
  if (inner == nullptr) return false;
  patch.Absorb(*inner);
  return patch.Upgrade({patch.Use(inner->In(0))}, patch.attributes());
}

// Whether two parameters are the same single constant, or both left out.
bool IsSameParameter(const Edge* a, const Edge* b) {
  if (a == nullptr || b == nullptr) return a == b;
  return a->constant && b->constant && a->constant.size() == 1 && b->constant.size() == 1 &&
         a->info.type == b->info.type && ToDouble(a->constant) == ToDouble(b->constant);
}

bool DropQuantizationPair(Patch& patch, const Context& /*context*/) {
  const Node& root = patch.root();
  const Node* inner = MadeBy(root.In(0), root.op == "QuantizeLinear" ? "DequantizeLinear" : "QuantizeLinear");
  if (inner == nullptr || !IsSameParameter(root.In(1), inner->In(1)) || !IsSameParameter(root.In(2), inner->In(2))) {
    return false;
  }
  const Wire original = patch.Use(inner->In(0));
  return original.type() == root.outputs.front()->info.type && patch.Replace(original);
}

}  // namespace

Rules GeluApproximationRules() {
  static constexpr Rule kRules[] = {{"Gelu", ApproximateGelu}};
  return kRules;
}

Rules CastChainRules() {
  static constexpr Rule kRules[] = {{"Cast", SkipInnerCast}};
  return kRules;
}

Rules QuantizationCleanupRules() {
  static constexpr Rule kRules[] = {{"QuantizeLinear", DropQuantizationPair},
                                    {"DequantizeLinear", DropQuantizationPair}};
  return kRules;
}

}  // namespace ortolan
