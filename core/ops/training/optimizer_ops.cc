#include "ops/common/family.h"

namespace ortolan {
namespace {

// One tensor's part in an update.
struct Update {
  Wire rate, count;  // Float64 scalars: the learning rate, and the number of updates so far.
  Wire x;
  Wire gradient;  // With the weight decay.
  Wires states;

  Wire Like(Wire scalar) const { return x.patch().Op("CastLike", {scalar, x}); }
  Wire Root(Wire value) const { return x.patch().Op("Sqrt", {value}); }
  // `later`, except in the first update.
  Wire AfterFirst(Wire later, Wire first) const {
    Patch& patch = x.patch();
    return Like(patch.Op("Where", {patch.Op("Greater", {count, patch.Scalar(0, count)}), later, first}));
  }
};

// The inputs are the rate, the count, all tensors, all gradients, and all of each kind of state. The outputs are all
// tensors, and all of each kind of state. `rule` gives those of one tensor.
bool LowerOptimizer(Patch& patch, size_t states, FunctionRef<Wires(const Update&)> rule) {
  const size_t inputs = patch.InputCount(), tensors = inputs > 2 ? (inputs - 2) / (2 + states) : 0;
  Require(tensors > 0 && inputs == 2 + tensors * (2 + states) && patch.OutputCount() == tensors * (1 + states),
          "needs a rate, a count, and for each tensor {} inputs and {} outputs; got {} inputs and {} outputs",
          2 + states, 1 + states, inputs, patch.OutputCount());
  const auto scalar = [&](size_t input) {
    return patch.Op("Cast", {patch.Op("Reshape", {patch.In(input), patch.Ints({})})}, {{"to", DataType::kFloat64}});
  };
  Update update = {scalar(0), scalar(1)};
  Wires outputs(patch.OutputCount());
  for (size_t i = 0; i < tensors; ++i) {
    update.x = patch.In(2 + i);
    update.gradient = update.x * patch.attributes().Float("norm_coefficient", 0) + patch.In(2 + tensors + i);
    update.states.clear();
    for (size_t state = 0; state < states; ++state) update.states.push_back(patch.In(2 + (2 + state) * tensors + i));
    const Wires results = rule(update);
    for (size_t kind = 0; kind < results.size(); ++kind) outputs[kind * tensors + i] = results[kind];
  }
  return patch.Replace(outputs);
}

bool LowerAdagrad(Patch& patch) {
  const double decay = patch.attributes().Float("decay_factor", 0),
               epsilon = patch.attributes().Float("epsilon", 1e-6F);
  return LowerOptimizer(patch, 1, [&](const Update& u) -> Wires {
    const Wire rate = u.Like(u.rate / (u.count * decay + 1)), squares = u.states[0] + u.gradient * u.gradient;
    return {u.x - rate * u.gradient / (u.Root(squares) + epsilon), squares};
  });
}

bool LowerAdam(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const double alpha = attributes.Float("alpha", 0.9F), beta = attributes.Float("beta", 0.999F);
  const double epsilon = attributes.Float("epsilon", 1e-6F), shrink = attributes.Float("norm_coefficient_post", 0);
  return LowerOptimizer(patch, 2, [&](const Update& u) -> Wires {
    const auto correction = [&](double decay) { return 1 - patch.Op("Pow", {patch.Scalar(decay, u.count), u.count}); };
    const Wire rate = u.AfterFirst(u.rate * u.Root(correction(beta)) / correction(alpha), u.rate);
    const Wire mean = u.states[0] * alpha + u.gradient * (1 - alpha);
    const Wire squares = u.states[1] * beta + u.gradient * u.gradient * (1 - beta);
    return {(u.x - rate * (mean / (u.Root(squares) + epsilon))) * (1 - shrink), mean, squares};
  });
}

bool LowerMomentum(Patch& patch) {
  enum Mode : uint8_t { kStandard, kNesterov };
  const Attributes& attributes = patch.attributes();
  const auto mode = attributes.Choice<Mode>("mode", "standard", {"standard", "nesterov"});
  const double alpha = attributes.Float("alpha"), beta = attributes.Float("beta");
  return LowerOptimizer(patch, 1, [&](const Update& u) -> Wires {
    const Wire weight = u.AfterFirst(patch.Scalar(beta, u.count), patch.Scalar(1, u.count));
    const Wire velocity = u.states[0] * alpha + weight * u.gradient;
    return {u.x - u.Like(u.rate) * (mode == kNesterov ? u.gradient + velocity * alpha : velocity), velocity};
  });
}

}  // namespace

Operators OptimizerOps() {
  static constexpr Operator kOperators[] = {
      Decompose("ai.onnx.preview.training:Adagrad", LowerAdagrad, "Add Cast CastLike Div Mul Reshape Sqrt Sub"),
      Decompose("ai.onnx.preview.training:Adam", LowerAdam,
                "Add Cast CastLike Div Greater Mul Pow Reshape Sqrt Sub Where"),
      Decompose("ai.onnx.preview.training:Momentum", LowerMomentum, "Add Cast CastLike Greater Mul Reshape Sub Where"),
  };
  return kOperators;
}

}  // namespace ortolan
