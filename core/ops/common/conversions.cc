#include "ops/common/conversions.h"

#include "graph/call.h"
#include "graph/shapes.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

struct Conversion {
  DataType to;

  explicit Conversion(const Attributes& attributes) : to(ToDataType(attributes.Int("to"))) {}

  void Infer(Shapes& io) const { io.Out(0) = {to, io.In(0).shape}; }

  void Run(Call& call) const {
    const Tensor x = call.In(0).DenseOrder() ? call.In(0) : Dense(call.context(), call.In(0));
    ConvertInto(call.context(), x, call.OutInOrder(0, *x.DenseOrder()));
  }
};

constexpr Operator kConvert = Define<Conversion>("cpu:Convert", {.strided = 1});
constexpr Operator kWidenWeights = Define<Conversion>("cpu:WidenWeights", {.impure = true});

}  // namespace

const Operator& ConvertOperator() { return kConvert; }
const Operator& WidenWeightsOperator() { return kWidenWeights; }

Edge* StoredWeights(Edge* weights) {
  const Node* producer = weights != nullptr ? weights->producer() : nullptr;
  return producer != nullptr && producer->record == &kWidenWeights ? producer->In(0) : weights;
}

}  // namespace ortolan
