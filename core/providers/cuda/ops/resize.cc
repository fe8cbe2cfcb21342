// Resize, one axis after another. The host works out where each output position reads, with the CPU's own code.

#include <algorithm>

#include "ops/image/resizing.h"
#include "ops/shape/layout.h"
#include "providers/cuda/ops/family.h"
#include "providers/cuda/ops/indexing.h"

namespace ortolan::cuda {
namespace {

struct Resize : DeviceCode, Resizing {
  explicit Resize(const Node& node) : Resizing(node.attributes) {
    Require(filter.nearest() || IsFloat(node.In(kX)->info.type), "its CUDA kernel interpolates only floats");
    Require(!filter.crops(), "its CUDA kernel does not crop");
  }

  // Both tensors are dense.
  Tensor Resampled(const Step& step, const Tensor& x, int64_t axis, const AxisChange& change) const {
    Stream& stream = step.stream();
    const AxisSamples samples = filter.Samples(Context(), axis, change, DataType::kFloat32);
    const Tensor indices = stream.Upload(samples.indices, stream.arena());
    Shape shape = x.shape();
    shape[axis] = change.output;
    Tensor y = step.Temporary(x.type(), shape);
    if (!samples.weights) {
      GatherInto(stream, x, axis, indices, false, {}, y);
      return y;
    }
    const Tensor weights = stream.Upload(samples.weights, stream.arena());
    stream.Start(ResampleProblem{x.type(), x.raw(), y.raw(), x.SizeOfAxes(0, axis), change.input, change.output,
                                 x.SizeOfAxes(axis + 1, x.rank()), indices.dim(1), indices.data<int64_t>(),
                                 weights.data<float>()});
    return y;
  }

  void Run(Step& step) const override {
    const Tensor& x = step.In(kX);
    const Shape &shape = step.OutShape(0), order = MemoryOrder(x);
    if (x.shape() == shape) return step.Set(0, x);
    const auto changes = Changes(x.shape(), shape, [&](size_t input) { return step.Optional(input); });
    Tensor y = Dense(step.stream(), x.Permuted(order));
    for (int64_t place = x.rank(); place-- > 0;) {
      if (!changes[order[place]].none()) y = Resampled(step, y, place, changes[order[place]]);
    }
    step.Set(0, y.Strided(shape, DenseStrides(shape, order)));
  }
};

}  // namespace

DeviceOperators ResizeOperators() {
  static constexpr DeviceOperator kOperators[] = {Implement<Resize>("Resize", {.on_host = ~1U})};
  return kOperators;
}

}  // namespace ortolan::cuda
