#include "ops/math/activation.h"

#include <limits>

#include "ops/math/unary.h"

namespace ortolan {
namespace {

std::optional<float> ConstantBound(const Edge* bound, float missing) {
  if (bound == nullptr) return missing;
  if (!bound->constant || bound->constant.size() != 1 || !IsFloat(bound->constant.type())) return std::nullopt;
  return static_cast<float>(ToDouble(bound->constant));
}

}  // namespace

std::optional<Activation> ActivationOf(const Node& node) {
  if (const auto* unary = node.As<Unary>()) return unary->activation();
  if (node.op != "Clip") return std::nullopt;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::optional<float> low = ConstantBound(node.In(1), -kInfinity), high = ConstantBound(node.In(2), kInfinity);
  if (!low || !high) return std::nullopt;
  return Activation{Activation::kClip, *low, *high};
}

}  // namespace ortolan
