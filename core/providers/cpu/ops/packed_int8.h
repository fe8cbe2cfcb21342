#pragma once

#include <memory>
#include <optional>

#include "kernels/conv/int8_convolution.h"
#include "ops/nn/conv.h"
#include "providers/cpu/ops/quantized_operation.h"

namespace ortolan {

inline bool IsByte(DataType type) { return type == DataType::kInt8 || type == DataType::kUint8; }

// A convolution or a matrix product of 8-bit levels and packed 8-bit weights, with all that it has absorbed.
struct ByteLayer {
  // The scale and zero point of the input may be computed in each run. They default to 1 and 0.
  enum Input : uint8_t { kX, kResidual, kScale, kZero };

  std::optional<Convolution> convolution;
  Shape weights_shape;  // [depth, columns] for a matrix product.
  std::shared_ptr<const ByteFilter> filter;
  Tensor offsets, weight_scales;
  Tail tail;
  ByteEpilogue epilogue;  // But for its arrays and first activation, which are the above.
};

class PackedBytes final : public QuantizedOperation {
 public:
  // Packs `weights`, whose zero points are int32, one for each column. Those of a matrix product may be any view.
  static ByteLayer Pack(const Context& context, std::optional<Convolution> convolution, const Tensor& weights,
                        const Tensor& zeros, bool small_inputs);
  // Adds a node to the patch. The caller has made sure of the types of its inputs, and that the last two are single.
  static Wire Add(Patch& patch, ByteLayer layer, const Wires& inputs);

  explicit PackedBytes(ByteLayer layer) : layer_(std::move(layer)) {}

  const ByteLayer& layer() const { return layer_; }
  int64_t columns() const override { return layer_.filter->outputs(); }
  int64_t spatial_axes() const override { return std::ssize(layer_.weights_shape) - 2; }
  const Tail& tail() const override { return layer_.tail; }
  int64_t WeightBytes() const override { return ElementCount(layer_.weights_shape); }
  std::shared_ptr<const Operation> WithTail(Tail tail) const override;

  void Infer(Shapes& io) const override;
  void Run(Call& call) const override;

 private:
  ByteLayer layer_;
};

}  // namespace ortolan
