#include "providers/cpu/ops/packed_linear.h"

#include <numeric>

#include "kernels/gemm/panels.h"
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
  PackedLinear(DataType type, PackedMatrix weights, FusedEpilogue epilogue)
      : type_(type), weights_(std::move(weights)), epilogue_(std::move(epilogue)) {}

  const FusedEpilogue& epilogue() const override { return epilogue_; }
  int64_t WeightBytes() const override { return weights_.panels().bytes(); }

  std::shared_ptr<const Operation> WithActivation(const ScalarFunction& activation) const override {
    return Share(new PackedLinear(type_, weights_, {epilogue_.bias, activation}));
  }

  const PackedMatrix& weights() const { return weights_; }

  const Panels* FirstWeights() const override { return &weights_.panels(); }

  std::shared_ptr<const Operation> Before(const Panels& next) const override {
    auto* copy = new PackedLinear(*this);
    copy->next_ = &next;
    return Share(copy);
  }

  void Infer(Shapes& io) const override {
    io.Out(0).type = type_;
    InferWithResidual(io, type_, MatMulShape(io.Shape(0), {weights_.rows(), weights_.columns()}));
  }

  void Run(Call& call) const override {
    const Tensor& x = call.In(0);
    const int64_t depth = weights_.rows();
    const Tensor rows = x.dense() ? Tensor() : AsRows(call.context(), x);
    Shape order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    Destination to = MakeDestination(call, order);
    Gemm(call.context(), rows ? FirstMatrix(rows) : MatrixView{x.data<float>(), x.size() / depth, depth, depth},
         weights_, to.output.data<float>(), weights_.columns(), epilogue_.With(to.residual_data()), next_);
  }

 private:
  DataType type_;
  PackedMatrix weights_;
  FusedEpilogue epilogue_;
  const Panels* next_ = nullptr;
};

PackedMatrix Pack(const Context& context, const Tensor& matrix, Precision precision) {
  const Isa isa = ActiveIsa();
  const bool float16 = matrix.type() == DataType::kFloat16, narrow = float16 || matrix.type() == DataType::kBfloat16;
  if (narrow && precision == Precision::kFloat32 && matrix.size() >= kFewestNarrowWeights) {
    return {context, reinterpret_cast<const uint16_t*>(matrix.raw()), matrix.dim(0), matrix.dim(1),
            isa,     float16 ? Storage::kFloat16 : Storage::kBfloat16};
  }
  const Tensor floats = Converted(context, matrix, DataType::kFloat32);
  const std::span values(floats.data<float>(), static_cast<size_t>(floats.size()));
  return {context, FirstMatrix(floats), isa,
          ChooseStorage(context, values, matrix.dim(0), matrix.dim(1), precision, isa)};
}

}  // namespace

bool PackLinear(Patch& patch, const Context& context) {
  const Wire weights = patch.Use(StoredWeights(patch.In(1).edge())), bias = patch.Optional(2);
  if (!IsFloatConstant(weights) || (bias && !IsFloatConstant(bias))) return false;
  const Tensor& matrix = *weights.constant();
  if (matrix.rank() != 2 || (bias && bias.constant()->shape() != Shape{matrix.dim(1)})) return false;
  std::shared_ptr<const void>& packed = weights.edge()->prepared;
  if (packed == nullptr) {
    packed = std::make_shared<PackedMatrix>(
        Pack(context, WithoutSubnormals(context, matrix), CpuProvider::PrecisionOf(patch.root())));
  }
  FusedEpilogue epilogue{bias ? Converted(context, WithoutSubnormals(context, *bias.constant()), DataType::kFloat32)
                              : Tensor()};
  const auto* operation =
      new PackedLinear(patch.In(1).type(), *static_cast<const PackedMatrix*>(packed.get()), std::move(epilogue));
  return patch.Replace(patch.Op(kLinearRecord, Share(operation), {patch.In(0)}));
}

const PackedMatrix* PackedWeightsOf(const Node& node) {
  return node.record == &kLinearRecord ? &static_cast<const PackedLinear&>(*node.operation).weights() : nullptr;
}

}  // namespace ortolan
