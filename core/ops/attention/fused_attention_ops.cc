#include "ops/attention/attend.h"
#include "ops/common/family.h"

namespace ortolan {
namespace {

Tensor WithFourAxes(const Tensor& tensor) {
  Shape shape = tensor.shape();
  while (shape.size() < 4) shape.insert(shape.begin(), 1);
  return tensor.BroadcastTo(shape);
}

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
    AttentionTask task{.query = WithFourAxes(call.In(0)), .scale = scale, .zero_when_all_masked = zero_when_all_masked};
    const int64_t batch = task.query.dim(0), heads = task.query.dim(1), keys = call.In(1).dim(-1);
    task.key = call.In(1).BroadcastTo({batch, heads, task.query.dim(3), keys}).Permuted(Shape{0, 1, 3, 2});
    task.value = call.In(2).BroadcastTo({batch, heads, keys, call.In(2).dim(-1)});
    if (call.Has(3)) task.mask = call.In(3);
    call.Set(0, Attend(call.context(), task).ViewAs(call.OutShape(0)));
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
