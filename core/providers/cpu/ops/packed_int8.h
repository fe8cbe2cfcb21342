#pragma once

#include <memory>
#include <optional>

#include "kernels/conv/int8_convolution.h"
#include "ops/nn/conv.h"
#include "providers/cpu/ops/int8_operations.h"
#include "providers/cpu/ops/quantized_operation.h"

namespace ortolan {

// A product of floats does not wrap around, so int32 sums replace it only up to the depth at which they cannot
// overflow.
inline constexpr int64_t kDeepestExactProduct = INT32_MAX / (255 * 255);

// A convolution or a matrix product of 8-bit inputs and packed 8-bit weights, or a product of two 8-bit activations,
// with the nodes that are fused into it.
struct Int8Layer {
  // The scale and zero point of the input may be computed in each run. They default to 1 and 0. The residual is float32
  // or 8-bit.
  enum Input : uint8_t { kX, kResidual, kScale, kZero, kWeights };

  std::optional<Convolution> convolution;
  Shape weights_shape;  // [depth, columns] for a matrix product.
  // Only if kWeights is an activation. It is then not packed, and `weights_shape` is [0, 0].
  std::optional<QuantParams> right;
  bool guards_depth = false;

  Tensor offsets, weight_scales, late_bias, late_scales, table;
  FusedEpilogue fused;
  Int8Epilogue epilogue;  // Its arrays and `real` are filled in from the members above in each run.

  int64_t columns() const { return weights_shape[convolution ? 0 : 1]; }
  // Those of an 8-bit result before any residual.
  const QuantParams& own_params() const { return late_bias ? epilogue.biased.params : epilogue.params; }
};

class PackedInt8 final : public OperationWithBias {
 public:
  // The input kWeights for a layer. `zeros` is int32, with one for each column. The weights of a matrix product may
  // have any strides.
  static Tensor Pack(const Context& context, const Int8Layer& layer, const Tensor& weights, const Tensor& zeros,
                     bool small_inputs);
  // Adds a node to the patch. The caller has checked the types of its inputs, and that kScale and kZero are scalars.
  static Wire Add(Patch& patch, Int8Layer layer, const Wires& inputs);

  explicit PackedInt8(Int8Layer layer) : layer_(std::move(layer)) {}

  const Int8Layer& layer() const { return layer_; }
  int64_t columns() const override { return layer_.columns(); }
  int64_t spatial_axes() const override { return std::ssize(layer_.weights_shape) - 2; }
  const FusedEpilogue& epilogue() const override { return layer_.fused; }
  std::shared_ptr<const Operation> WithEpilogue(FusedEpilogue fused) const override;

  void Infer(Shapes& io) const override;
  void Run(Call& call) const override;

 private:
  Int8Layer layer_;
};

}  // namespace ortolan
