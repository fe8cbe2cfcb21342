#pragma once

#include <memory>
#include <optional>

#include "kernels/conv/int8_convolution.h"
#include "ops/nn/conv.h"
#include "providers/cpu/ops/quantized_operation.h"

namespace ortolan {

inline bool IsByte(DataType type) { return type == DataType::kInt8 || type == DataType::kUint8; }

// A convolution or a matrix product of 8-bit levels and packed 8-bit weights, with all that it has absorbed.
struct Int8Layer {
  // The scale and zero point of the input may be computed in each run. They default to 1 and 0.
  enum Input : uint8_t { kX, kResidual, kScale, kZero };

  std::optional<Convolution> convolution;
  Shape weights_shape;  // [depth, columns] for a matrix product.
  std::shared_ptr<const Int8Filter> filter;
  Tensor offsets, weight_scales;
  FusedEpilogue fused;
  Int8Epilogue epilogue;  // Its arrays and `real` are filled in from the members above in each run.
};

class PackedInt8 final : public QuantizedOperation {
 public:
  // Packs `weights`, whose zero points are int32, one for each column. Those of a matrix product may be any view.
  static Int8Layer Pack(const Context& context, std::optional<Convolution> convolution, const Tensor& weights,
                        const Tensor& zeros, bool small_inputs);
  // Adds a node to the patch. The caller has made sure of the types of its inputs, and that the last two are single.
  static Wire Add(Patch& patch, Int8Layer layer, const Wires& inputs);

  explicit PackedInt8(Int8Layer layer) : layer_(std::move(layer)) {}

  const Int8Layer& layer() const { return layer_; }
  int64_t columns() const override { return layer_.filter->layout.outputs(); }
  int64_t spatial_axes() const override { return std::ssize(layer_.weights_shape) - 2; }
  const FusedEpilogue& epilogue() const override { return layer_.fused; }
  int64_t WeightBytes() const override { return ElementCount(layer_.weights_shape); }
  std::shared_ptr<const Operation> WithEpilogue(FusedEpilogue fused) const override;

  void Infer(Shapes& io) const override;
  void Run(Call& call) const override;

 private:
  Int8Layer layer_;
};

}  // namespace ortolan
