#include "ops/common/family.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

struct NegativeLogLikelihoodLoss {
  enum Reduction : uint8_t { kNone, kSum, kMean };

  Reduction reduction;
  std::optional<int64_t> ignored;

  explicit NegativeLogLikelihoodLoss(const Attributes& attributes)
      : reduction(attributes.Choice<Reduction>("reduction", "mean", {"none", "sum", "mean"})) {
    if (attributes.Has("ignore_index")) ignored = attributes.Int("ignore_index");
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io, 0, 0);
    if (reduction != kNone) io.Out(0).shape = Dims();
    Dims shape = BatchAndChannels(io);
    const Dim classes = shape[1];
    shape.erase(shape.begin() + 1);
    if (reduction == kNone) io.Out(0).shape = shape;
    Require(IsInteger(io.Type(1)), "the targets must be integers, got {}", io.Type(1));
    RequireShape(io, 1, "the targets", shape);
    RequireShape(io, 2, "the weights", {classes});
    if (io.Has(2)) CommonFloatType(io, 2, 2);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const int64_t classes = call.In(0).dim(1), places = call.In(0).SizeOfAxes(2, call.In(0).rank());
    const Tensor x = Reshaped(context, call.In(0), {call.In(0).dim(0), classes, places});
    const Tensor targets = Converted(context, call.In(1), DataType::kInt64);
    const Tensor weights = call.Has(2) ? Converted(context, call.In(2), DataType::kFloat64) : Tensor();
    Dispatch<float, double>(x.type(), [&]<class T> {
      Tensor losses = call.Out(0);
      T* y = losses.data<T>();
      const Shape& steps = x.strides();
      double total = 0, total_weight = 0;
      for (int64_t i = 0, entry = 0; i < targets.size(); ++entry) {
        for (int64_t place = 0; place < places; ++place, ++i) {
          const int64_t target = targets.data<int64_t>()[i];
          double loss = 0;
          if (target != ignored) {
            Require(target >= 0 && target < classes, "target {} is outside the classes 0..{}", target, classes - 1);
            const double weight = weights ? weights.data<double>()[target] : 1;
            loss = -weight * x.data<T>()[entry * steps[0] + target * steps[1] + place * steps[2]];
            total += loss;
            total_weight += weight;
          }
          if (reduction == kNone) y[i] = static_cast<T>(loss);
        }
      }
      if (reduction != kNone) *y = static_cast<T>(reduction == kMean ? total / total_weight : total);
    });
  }
};

bool LowerSoftmaxCrossEntropyLoss(Patch& patch) {
  const Wire scores = patch.In(0);
  const Wire logarithms = patch.Op("LogSoftmax", {AtLeastFloat32(scores)}, {{"axis", 1}});
  const Wire loss =
      patch.Op("NegativeLogLikelihoodLoss", {logarithms, patch.In(1), patch.Optional(2)}, patch.attributes());
  Wires outputs = {InTypeOf(loss, scores)};
  if (patch.OutputCount() > 1) outputs.push_back(InTypeOf(logarithms, scores));
  return patch.Replace(outputs);
}

}  // namespace

Operators LossOps() {
  static constexpr Operator kOperators[] = {
      Define<NegativeLogLikelihoodLoss>("NegativeLogLikelihoodLoss",
                                        {.inputs = {2, 3}, .strided = 1, .widen = Widen::kFloats}),
      Decompose("SoftmaxCrossEntropyLoss", LowerSoftmaxCrossEntropyLoss, "Cast LogSoftmax NegativeLogLikelihoodLoss"),
  };
  return kOperators;
}

}  // namespace ortolan
