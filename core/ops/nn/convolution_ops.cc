#include "ops/common/family.h"
#include "ops/nn/conv.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

struct Conv {
  Convolution convolution;

  explicit Conv(const Attributes& attributes) : convolution(attributes) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io);
    io.Out(0).shape = convolution.OutputShape(io.Shape(0), io.Shape(1));
    RequireShape(io, 2, "the bias", {io.Shape(1)[0]});
  }

  void Run(Call& call) const {
    convolution.Apply(call.context(), call.In(0), call.In(1), call.Has(2) ? call.In(2) : Tensor(),
                      call.OutInOrder(0, ChannelsLast(call.In(0).rank())));
  }
};

}  // namespace

Operators ConvolutionOps() {
  static constexpr Operator kOperators[] = {
      Define<Conv>("Conv", {.inputs = {2, 3}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
