#pragma once

#include <optional>

#include "providers/cpu/ops/fused_epilogue.h"

namespace ortolan {

// A product or convolution with quantised weights. Graphs give its scales and its bias as nodes that follow it.
class QuantizedOperation : public OperationWithEpilogue {
 public:
  virtual int64_t columns() const = 0;
  // How many axes of the result follow that of the columns.
  virtual int64_t spatial_axes() const { return 0; }
  virtual std::shared_ptr<const Operation> WithEpilogue(FusedEpilogue epilogue) const = 0;

  std::shared_ptr<const Operation> WithActivation(const ScalarFunction& activation) const final {
    return WithEpilogue({epilogue().bias, activation});
  }
};

// The operation that makes a value, if it is an Op and nothing else reads that value.
template <class Op>
const Op* SoleMaker(const Edge* edge) {
  const Node* node = edge != nullptr && edge->readers().size() == 1 ? edge->producer() : nullptr;
  return node != nullptr ? dynamic_cast<const Op*>(node->operation.get()) : nullptr;
}

// `count` values of `type`, from a constant that has as many or a single one, or zeros from no constant. Else no
// tensor.
Tensor Spread(const Context& context, const Edge* constant, DataType type, int64_t count);

// The same in float32, if broadcasting the constant with the result of `node` treats each column in one way.
Tensor ByColumn(const Context& context, const Edge* constant, const Node& node);

// A constant that passes through DequantizeLinear, and then perhaps through the Transpose of a matrix.
struct QuantizedWeights {
  const Edge *levels, *scale, *zero;  // The last may be null.
  bool transposed;
  int64_t axis, block;  // Of `levels`. They mean nothing if the scale and zero point are single values.

  static std::optional<QuantizedWeights> Behind(const Edge* edge);

  bool PerTensor() const { return scale->constant.size() == 1 && (zero == nullptr || zero->constant.size() == 1); }
  bool VariesOnlyAlong(int64_t along) const { return PerTensor() || (block == 0 && axis == along); }
};

// Moves the Add of a constant for each column into the epilogue of the node before.
bool FuseBias(Patch& patch, const Context& context);

}  // namespace ortolan
