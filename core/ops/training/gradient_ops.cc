#include "ops/common/family.h"

namespace ortolan {
namespace {

// ExpandGradients has replaced those of the main graph before anything is lowered.
bool LowerGradient(Patch& /*patch*/) {
  Fail(ErrorCode::kNotImplemented, "a gradient cannot be taken inside the body of an If, a Loop or a Scan");
}

}  // namespace

Operators GradientOps() {
  static constexpr Operator kOperators[] = {Decompose("ai.onnx.preview.training:Gradient", LowerGradient)};
  return kOperators;
}

}  // namespace ortolan
