#include "ops/common/family.h"

namespace ortolan {
namespace {

// Returns its second input, written into the memory of the first if the caller donated that and nothing else reads it.
// So an in-place update happens as early as is safe, in whatever order the nodes run.
struct Assign {
  void Infer(Shapes& io) const {
    io.Out(0).type = io.CommonType();
    Require(MayEqual(io.Shape(0), io.Shape(1)), "cannot assign {} to {}", io.In(1), io.In(0));
    io.Out(0).shape = io.Shape(0);
  }

  void Run(Call& call) const {
    const Value target = call.Take(0);
    if (!target.tensor().Exclusive() || !target.tensor().DenseOrder()) return call.Set(0, call.In(1));
    Copy(call.context(), call.In(1), target.tensor());
    call.Set(0, target);
  }
};

}  // namespace

Operators AssignOps() {
  static constexpr Operator kOperators[] = {
      Define<Assign>("ortolan:Assign", {.inputs = 2, .strided = Traits::kAllInputs}),
  };
  return kOperators;
}

}  // namespace ortolan
