#include <cmath>
#include <numbers>

#include "passes/engine/pattern.h"
#include "passes/rules.h"

namespace ortolan {
namespace {

bool FuseGelu(Patch& patch, const Context& /*context*/) {
  const Pattern x;
  const auto erf = [](const Pattern& y) { return Pattern::Op("Erf", {y / std::numbers::sqrt2}); };
  Match match(patch);
  return (match.Try(x * (erf(x) + 1) * 0.5) || match.Try(x * (1 - erf(Pattern::Op("Neg", {x}))) * 0.5)) &&
         patch.Replace(patch.Op("Gelu", {match[x]}));
}

bool FuseTanhGelu(Patch& patch, const Context& /*context*/) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kCubic = 0.044715;
  const Pattern x;
  const auto gelu = [&](const Pattern& inner) { return x * (Pattern::Op("Tanh", {inner}) + 1) * 0.5; };
  Match match(patch);
  return (match.Try(gelu((x + x * x * x * kCubic) * kScale)) || match.Try(gelu(x * (x * x * kCubic + 1) * kScale))) &&
         patch.Replace(patch.Op("Gelu", {match[x]}, {{"approximate", "tanh"}}));
}

bool FuseSwish(Patch& patch, const Context& /*context*/) {
  const Pattern x, alpha = Pattern::Scalar();
  Match match(patch);
  if (match.Try(x * Pattern::Op("Sigmoid", {x}))) return patch.Replace(patch.Op("Swish", {match[x]}));
  if (!match.Try(x * Pattern::Op("Sigmoid", {x * alpha}))) return false;
  if (match[x].type() == DataType::kFloat64) return patch.Decline("an attribute would round its float64 factor");
  return patch.Replace(patch.Op("Swish", {match[x]}, {{"alpha", match.ValueOf(alpha)}}));
}

bool FuseHardSwish(Patch& patch, const Context& /*context*/) {
  const Pattern x, gate = Pattern::Op("HardSigmoid", {x});
  Match match(patch);
  if (match.Try(x * gate)) {
    const Attributes& attributes = match.NodeOf(gate).attributes;
    if (std::abs(attributes.Float("alpha", 0.2f) - 1.0f / 6) > 1e-6f || attributes.Float("beta", 0.5f) != 0.5f)
      return patch.Decline("the HardSigmoid's alpha and beta are not 1/6 and 1/2");
  } else if (!match.Try(x * Pattern::Op("Clip", {x + 3, 0.0, 6}) / 6)) {
    return false;
  }
  return patch.Replace(patch.Op("HardSwish", {match[x]}));
}

}  // namespace

Rules ActivationRules() {
  static constexpr Rule kRules[] = {
      {"Mul", FuseGelu, "GELU", {.matches = "Erf", .makes = "Gelu"}},
      {"Div", FuseGelu, "GELU", {.matches = "Erf", .makes = "Gelu"}},
      {"Mul", FuseTanhGelu, "GELU", {.matches = "Tanh", .makes = "Gelu"}},
      {"Mul", FuseSwish, "swish", {.matches = "Sigmoid", .makes = "Swish"}},
      {"Mul", FuseHardSwish, "hard swish", {.matches = "Clip HardSigmoid", .makes = "HardSwish"}},
      {"Div", FuseHardSwish, "hard swish", {.matches = "Clip HardSigmoid", .makes = "HardSwish"}},
  };
  return kRules;
}

}  // namespace ortolan
