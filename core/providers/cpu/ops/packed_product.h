#pragma once

#include <numeric>

#include "ops/common/weights.h"
#include "ops/linear/matmul.h"
#include "providers/cpu/ops/quantized_operation.h"
#include "providers/cpu/weights/prefetching.h"

namespace ortolan {

// The inputs of a packed product or convolution. The residual is optional, and the weights come from PackedTensor.
enum PackedInput : uint8_t { kPackedX, kPackedResidual, kPackedWeights };

inline constexpr Traits kProductTraits = {
    .inputs = 3, .strided = Traits::kAllInputs, .widen = Widen::kFloats, .packed = 1 << kPackedWeights};

// The product of floats and a packed matrix of any format.
template <class Layout>
class PackedProduct final : public OperationWithBias, public PrefetchesWeights {
 public:
  // Replaces the patch's root by the product of its input 0. `type` is that of the floats, and `bias` is float32 or no
  // tensor.
  static bool Replace(Patch& patch, const Operator& record, DataType type, Wire weights, Tensor bias) {
    const Layout layout = AsPacked<Layout>(*weights.constant()).layout;
    const auto* operation = new PackedProduct(type, layout.depth, layout.columns(), {std::move(bias)});
    return patch.Replace(patch.Op(record, Share(operation), {patch.In(0), {}, weights}));
  }

  int64_t columns() const override { return columns_; }
  const FusedEpilogue& epilogue() const override { return epilogue_; }

  std::shared_ptr<const Operation> WithEpilogue(FusedEpilogue epilogue) const override {
    return Share(new PackedProduct(type_, depth_, columns_, std::move(epilogue)));
  }

  Panels FirstWeights(const Node& node) const override {
    return PanelsOf(AsPacked<Layout>(node.In(kPackedWeights)->constant));
  }

  std::shared_ptr<const Operation> Prefetching(const Panels& next) const override {
    auto* copy = new PackedProduct(*this);
    copy->next_ = next;
    return Share(copy);
  }

  void Infer(Shapes& io) const override {
    io.Out(0).type = type_;
    InferWithResidual(io, type_, MatMulShape(io.Shape(kPackedX), {depth_, columns_}));
  }

  void Run(Call& call) const override {
    const Tensor& x = call.In(kPackedX);
    const Tensor rows = x.dense() ? Tensor() : AsRows(call.context(), x);
    Shape order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    Destination to = MakeDestination(call, order, epilogue_);
    Gemm(call.context(), rows ? FirstMatrix(rows) : MatrixView{x.data<float>(), x.size() / depth_, depth_, depth_},
         AsPacked<Layout>(call.In(kPackedWeights)), to.output.data<float>(), columns_,
         epilogue_.With(to.residual_data()), next_);
  }

 private:
  PackedProduct(DataType type, int64_t depth, int64_t columns, FusedEpilogue epilogue)
      : type_(type), depth_(depth), columns_(columns), epilogue_(std::move(epilogue)) {}

  DataType type_;
  int64_t depth_, columns_;
  FusedEpilogue epilogue_;
  Panels next_;
};

}  // namespace ortolan
