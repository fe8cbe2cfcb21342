#include <algorithm>

#include "kernels/conv/window_geometry.h"
#include "kernels/norm/channel_kernels.h"
#include "ops/common/family.h"
#include "ops/image/sampling.h"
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

// A convolution whose taps are each moved by an offset of their own, and weighted by a mask.
struct DeformConv {
  enum Input : uint8_t { kX, kWeights, kOffsets, kBias, kMask };

  Convolution convolution;
  int64_t offset_groups;

  explicit DeformConv(const Attributes& attributes)
      : convolution(attributes), offset_groups(GroupCount(attributes, "offset_group")) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io);
    const Dims &x = io.Shape(kX), &weights = io.Shape(kWeights);
    Dims shape = convolution.OutputShape(x, weights);
    io.Out(0).shape = shape;
    RequireFewSampledAxes(x);
    Require(!x[1].known() || x[1].value() % offset_groups == 0, "{} channels do not divide into {} offset groups", x[1],
            offset_groups);
    RequireShape(io, kBias, "the bias", {weights[0]});
    shape[1] = Product(Spatial(weights)) * offset_groups;
    RequireShape(io, kMask, "the mask", shape);
    shape[1] = shape[1] * (io.Rank(kX) - 2);
    RequireShape(io, kOffsets, "the offsets", shape);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Images x = Images::ChannelsLastOf(context, call.In(kX));
    const Tensor& weights = call.In(kWeights);
    const Tensor offsets = Images::ChannelsLastOf(context, call.In(kOffsets)).tensor;
    const Tensor mask = call.Has(kMask) ? Images::ChannelsLastOf(context, call.In(kMask)).tensor : Tensor();
    const WindowAxes axes = convolution.AxesFor(x.tensor.shape(), weights.shape());
    const int64_t outputs = Volume(axes, &WindowAxis::output), taps = Volume(axes, &WindowAxis::kernel);
    const int64_t inputs = weights.dim(1), moved_together = x.channels / offset_groups, rank = std::ssize(axes);
    const Tensor y = call.OutInOrder(0, x.order);
    Dispatch<float, double>(y.type(), [&]<class T> {
      const auto blend = Kernels<ChannelKernels<T>>().blend;
      const auto unfold = [&](int64_t output, std::byte* row) {
        const T* image = x.tensor.data<T>() + output / outputs * x.pixels * x.channels;
        SmallVector<int64_t, 8> places(size_t{1} << rank);
        SmallVector<T, 8> shares(places.size());
        // A run of channels that have one offset and are in one group.
        for (int64_t first = 0, end = 0; first < x.channels; first = end) {
          end = std::min(RoundUp(first + 1, inputs), RoundUp(first + 1, moved_together));
          for (int64_t tap = 0; tap < taps; ++tap) {
            const int64_t at = (output * offset_groups + first / moved_together) * taps + tap;
            Neighbours<T> neighbours(places.data(), shares.data(), mask ? mask.data<T>()[at] : 1);
            for (int64_t axis = rank, rest = output, rest_of_tap = tap; axis-- > 0;) {
              const WindowAxis& along = axes[axis];
              const auto position = static_cast<T>(Position(along, rest % along.output, rest_of_tap % along.kernel));
              neighbours.AddLinear(position + offsets.data<T>()[at * rank + axis], along.input,
                                   x.tensor.strides()[axis + 2]);
              rest /= along.output;
              rest_of_tap /= along.kernel;
            }
            T* values = reinterpret_cast<T*>(row) + (first / inputs * taps + tap) * inputs + first % inputs;
            blend(image + (x.pixels > 0 ? first : 0), neighbours.table(), 1, end - first, values);
          }
        }
      };
      ConvolveUnfolded(context, unfold, convolution.groups(), weights, call.Has(kBias) ? call.In(kBias) : Tensor(), y);
    });
  }
};

}  // namespace

Operators ConvolutionOps() {
  static constexpr Operator kOperators[] = {
      Define<Conv>("Conv", {.inputs = {2, 3}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
      Define<DeformConv>("DeformConv", {.inputs = {3, 5}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
