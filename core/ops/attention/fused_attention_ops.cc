#include <algorithm>

#include "kernels/attention.h"
#include "ops/common/family.h"

namespace ortolan {
namespace {

Tensor WithFourAxes(const Tensor& tensor) {
  Shape shape = tensor.shape();
  while (shape.size() < 4) shape.insert(shape.begin(), 1);
  return tensor.BroadcastTo(shape);
}

template <class T>
Heads<T> HeadsOf(T* data, const Tensor& tensor) {
  const Shape& strides = tensor.strides();
  return {data, strides[0], strides[1], strides[2], strides[3]};
}

Heads<const float> HeadsOf(const Tensor& tensor) { return HeadsOf(tensor.data<float>(), tensor); }

// Softmax(scale query key + mask) value, as a graph of MatMul nodes has it: the keys are columns.
struct FusedAttention {
  float scale;
  bool zero_when_all_masked;

  explicit FusedAttention(const Attributes& attributes)
      : scale(attributes.Float("scale")), zero_when_all_masked(attributes.Flag("zero_when_all_masked")) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.CommonType();
    const Dims &query = io.Shape(0), &key = io.Shape(1), &value = io.Shape(2);
    const size_t rank = query.size();
    io.Guard(rank >= 2 && rank <= 4 && key.size() == rank && value.size() == rank);
    const auto stack = [](const Dims& dims) { return Dims(dims.begin(), dims.end() - 2); };
    io.Guard(MayBroadcastTo(stack(key), stack(query)) && MayBroadcastTo(stack(value), stack(query)));
    io.Guard(MayEqual(query.back(), key[rank - 2]) && MayEqual(key.back(), value[rank - 2]));
    io.Guard(key.back() != 0 && query.back() != 0);
    Dims shape = query;
    shape.back() = key.back();
    io.Guard(!io.Has(3) || MayBroadcastTo(io.Shape(3), shape));
    shape.back() = value.back();
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Tensor query = WithFourAxes(call.In(0));
    const int64_t batch = query.dim(0), heads = query.dim(1), queries = query.dim(2), head_size = query.dim(3);
    const int64_t keys = call.In(1).dim(-1), value_size = call.In(2).dim(-1);
    const Tensor key = call.In(1).BroadcastTo({batch, heads, head_size, keys}).Permuted(Shape{0, 1, 3, 2});
    const Tensor value = call.In(2).BroadcastTo({batch, heads, keys, value_size});
    // With the heads of a row side by side, the Transpose and Reshape that nearly always follow copy nothing.
    const int64_t rank = call.In(0).rank();
    Tensor output = WithFourAxes(rank == 4   ? call.OutInOrder(0, Shape{0, 2, 1, 3})
                                 : rank == 3 ? call.OutInOrder(0, Shape{1, 0, 2})
                                             : call.Out(0));
    Heads<float> destination = HeadsOf(output.data<float>(), output);
    destination.column_stride = 1;

    AttentionProblem problem{batch,      heads,          heads,        queries,        keys,       head_size,
                             value_size, HeadsOf(query), HeadsOf(key), HeadsOf(value), destination};
    if (call.Has(3)) problem.mask = HeadsOf(call.In(3).BroadcastTo({batch, heads, queries, keys}));
    problem.scale = scale;
    problem.zero_when_all_masked = zero_when_all_masked;
    Attend(call.context(), problem);
  }
};

}  // namespace

Operators FusedAttentionOps() {
  static constexpr Operator kOperators[] = {
      Define<FusedAttention>("ortolan:Attention",
                             {.inputs = {3, 4}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
