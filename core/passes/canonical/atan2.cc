// ONNX has no atan2, so exporters spell it out around Atan(y / x). That gives NaN at the origin, and PyTorch's formula
// gives -pi for pi on the negative axis. Both points are common in the spectrum of a silence, so the framework's own
// function is put back at every optimisation level, and before any part of the formula is folded.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "passes/engine/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// Whether a value is one number, perhaps behind casts, that is `wanted` as nearly as its types allow. PyTorch writes pi
// as a float32 even among float64s.
bool IsNumberNear(Wire value, double wanted, int64_t most_axes = 0) {
  const Edge* edge = value.edge();
  double tolerance = 1e-7;
  for (;; edge = edge->producer()->In(0)) {
    if (!IsFloat(edge->info.type) && wanted != std::floor(wanted)) return false;
    if (IsNarrowFloat(edge->info.type)) tolerance = 4e-3;
    if (MadeBy(edge, "Cast") == nullptr && MadeBy(edge, "Identity") == nullptr) break;
  }
  const Tensor& number = edge->constant;
  return number && number.size() == 1 && number.rank() <= most_axes && IsNumber(number.type()) &&
         std::abs(ToDouble(number) - wanted) <= tolerance * std::abs(wanted);
}

// Both of PyTorch's exporters: x < 0 ? (y > 0 ? angle + pi : angle - pi) : angle.
bool RestorePytorchAtan2(Patch& patch, const Context& /*context*/) {
  const Pattern y, x, y_zero, x_zero, added, subtracted;
  const Pattern angle = Pattern::Op("Atan", {Pattern::Op("Div", {y, x})});
  const Pattern turned = Pattern::Op("Where", {Pattern::Op("Greater", {y, y_zero}), angle + added, angle - subtracted});
  Match match(patch);
  return match.Fits(Pattern::Op("Where", {Pattern::Op("Less", {x, x_zero}), turned, angle})) &&
         IsNumberNear(match[y_zero], 0) && IsNumberNear(match[x_zero], 0) &&
         IsNumberNear(match[added], std::numbers::pi) && IsNumberNear(match[subtracted], std::numbers::pi) &&
         patch.Replace(patch.Op("ortolan:Atan2", {match[y], match[x]}));
}

// tf2onnx computes with the signs, and its constants are vectors of one element.
bool RestoreTensorflowAtan2(Patch& patch, const Context& /*context*/) {
  const Pattern y, x, one, quarter_turn;
  const Pattern sx = Pattern::Op("Sign", {x}), sy = Pattern::Op("Sign", {y});
  const Pattern angle = Pattern::Op("Atan", {Pattern::Op("Div", {y, x + (sx * sx - one)})});
  Match match(patch);
  if (!match.Fits(sx * sx * angle + (sy + sx * (sy * sy - one)) * (sx - one) * quarter_turn)) return false;
  const int64_t rank = std::max(match[y].rank().value_or(1), match[x].rank().value_or(1));
  return IsNumberNear(match[one], 1, rank) && IsNumberNear(match[quarter_turn], -std::numbers::pi / 2, rank) &&
         patch.Replace(patch.Op("ortolan:Atan2", {match[y], match[x]}));
}

}  // namespace

Rules Atan2Rules() {
  static constexpr Rule kRules[] = {{"Where", RestorePytorchAtan2, "atan2", {.makes = "ortolan:Atan2"}},
                                    {"Add", RestoreTensorflowAtan2, "atan2", {.makes = "ortolan:Atan2"}}};
  return kRules;
}

}  // namespace ortolan
