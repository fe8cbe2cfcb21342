// What tf2onnx writes into the default domain, although the standard has no such operator.

#include "graph/patch.h"
#include "ops/common/family.h"

namespace ortolan {
namespace {

// TensorFlow's exact GELU uses it.
bool LowerErfc(Patch& patch) { return patch.Replace(1 - patch.Op("Erf", {patch.In(0)})); }

}  // namespace

Operators TensorflowOps() {
  static constexpr Operator kOperators[] = {Decompose("Erfc", LowerErfc, "CastLike Erf Sub")};
  return kOperators;
}

}  // namespace ortolan
