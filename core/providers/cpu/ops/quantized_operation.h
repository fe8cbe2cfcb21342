#pragma once

#include <optional>

#include "providers/cpu/ops/fused_epilogue.h"

namespace ortolan {

// A product or convolution that can take in a bias later. Quantised graphs add theirs in a node that follows it.
class OperationWithBias : public OperationWithEpilogue {
 public:
  // 0 if that may differ between runs.
  virtual int64_t columns() const = 0;
  int64_t spatial_axes() const override { return 0; }
};

// The operation that produces a value, if it is an Op and the value has only one reader.
template <class Op>
const Op* SoleProducer(const Edge* edge) {
  const Node* node = edge != nullptr && edge->readers().size() == 1 ? edge->producer() : nullptr;
  return node != nullptr ? dynamic_cast<const Op*>(node->operation.get()) : nullptr;
}

// Broadcasts a constant of one or `count` numbers to `count` values of `type`. Null gives zeros, and any other edge
// gives no tensor.
Tensor BroadcastConstant(const Context& context, const Edge* constant, DataType type, int64_t count);

// One float32 for each column of the result of `node`, if the constant broadcasts to that. Otherwise no tensor.
Tensor ByColumn(const Context& context, const Edge* constant, const Node& node);

// A constant that passes through DequantizeLinear, and then perhaps through the Transpose of a matrix.
struct QuantizedWeights {
  const Edge *integers, *scale, *zero;  // The last may be null.
  bool transposed;
  int64_t axis, block;  // Of `integers`. They are ignored if the scale and zero point are single values.

  static std::optional<QuantizedWeights> Behind(const Edge* edge);

  bool PerTensor() const { return scale->constant.size() == 1 && (zero == nullptr || zero->constant.size() == 1); }
  bool VariesOnlyAlong(int64_t along) const { return PerTensor() || (block == 0 && axis == along); }
};

// Moves the Add of a constant for each column into the epilogue of the node before.
bool FuseBias(Patch& patch, const Context& context);

}  // namespace ortolan
