#include "providers/cpu/ops/packed_linear.h"

#include <numeric>

#include "ops/common/conversions.h"
#include "ops/common/tensors.h"
#include "ops/common/weights.h"
#include "ops/linear/matmul.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/fused_epilogue.h"
#include "providers/cpu/weights/linking.h"

namespace ortolan {
namespace {

constexpr Operator kLinearRecord = {"cpu:Linear",
                                    {.inputs = {1, 2}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}};

class PackedLinear final : public OperationWithEpilogue, public StreamsWeights {
 public:
  PackedLinear(DataType type, Owned<MatrixLayout> weights, FusedEpilogue epilogue)
      : type_(type), weights_(std::move(weights)), epilogue_(std::move(epilogue)) {}

  const FusedEpilogue& epilogue() const override { return epilogue_; }
  int64_t WeightBytes() const override { return weights_.layout.panels.bytes(); }

  std::shared_ptr<const Operation> WithActivation(const ScalarFunction& activation) const override {
    return Share(new PackedLinear(type_, weights_, {epilogue_.bias, activation}));
  }

  const Owned<MatrixLayout>& weights() const { return weights_; }

  Panels FirstWeights() const override { return PanelsOf(weights_); }

  std::shared_ptr<const Operation> Before(const Panels& next) const override {
    auto* copy = new PackedLinear(*this);
    copy->next_ = next;
    return Share(copy);
  }

  void Infer(Shapes& io) const override {
    io.Out(0).type = type_;
    InferWithResidual(io, type_, MatMulShape(io.Shape(0), {weights_.layout.depth, weights_.layout.columns()}));
  }

  void Run(Call& call) const override {
    const Tensor& x = call.In(0);
    const int64_t depth = weights_.layout.depth;
    const Tensor rows = x.dense() ? Tensor() : AsRows(call.context(), x);
    Shape order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    Destination to = MakeDestination(call, order);
    Gemm(call.context(), rows ? FirstMatrix(rows) : MatrixView{x.data<float>(), x.size() / depth, depth, depth},
         weights_, to.output.data<float>(), weights_.layout.columns(), epilogue_.With(to.residual_data()), next_);
  }

 private:
  DataType type_;
  Owned<MatrixLayout> weights_;
  FusedEpilogue epilogue_;
  Panels next_;
};

Owned<MatrixLayout> PackMatrix(const Context& context, const Tensor& matrix, Precision precision) {
  const int64_t depth = matrix.dim(0), columns = matrix.dim(1);
  const bool float16 = matrix.type() == DataType::kFloat16, narrow = float16 || matrix.type() == DataType::kBfloat16;
  if (narrow && precision == Precision::kFloat32 && matrix.size() >= kFewestNarrowWeights) {
    return {context, reinterpret_cast<const uint16_t*>(matrix.raw()),
            MatrixLayout(depth, columns, float16 ? Storage::kFloat16 : Storage::kBfloat16)};
  }
  const Tensor floats = Converted(context, matrix, DataType::kFloat32);
  const std::span values(floats.data<float>(), static_cast<size_t>(floats.size()));
  return {context, FirstMatrix(floats),
          MatrixLayout(depth, columns, ChooseStorage(context, values, depth, columns, precision, ActiveIsa()))};
}

}  // namespace

bool PackLinear(Patch& patch, const Context& context) {
  const Wire weights = patch.Use(StoredWeights(patch.In(1).edge())), bias = patch.Optional(2);
  if (!IsFloatConstant(weights) || (bias && !IsFloatConstant(bias))) return false;
  const Tensor& matrix = *weights.constant();
  if (matrix.rank() != 2 || (bias && bias.constant()->shape() != Shape{matrix.dim(1)})) return false;
  std::shared_ptr<const void>& packed = weights.edge()->prepared;
  if (packed == nullptr) {
    packed = std::make_shared<Owned<MatrixLayout>>(
        PackMatrix(context, WithoutSubnormals(context, matrix), CpuProvider::PrecisionOf(patch.root())));
  }
  FusedEpilogue epilogue{bias ? Converted(context, WithoutSubnormals(context, *bias.constant()), DataType::kFloat32)
                              : Tensor()};
  const auto* operation =
      new PackedLinear(patch.In(1).type(), *static_cast<const Owned<MatrixLayout>*>(packed.get()), std::move(epilogue));
  return patch.Replace(patch.Op(kLinearRecord, Share(operation), {patch.In(0)}));
}

const Owned<MatrixLayout>* PackedWeightsOf(const Node& node) {
  return node.record == &kLinearRecord ? &static_cast<const PackedLinear&>(*node.operation).weights() : nullptr;
}

}  // namespace ortolan
