#pragma once

// The operations between the layers of a quantised graph. Each takes and gives 8-bit tensors, and does the work of a
// float operator together with the DequantizeLinear nodes before it and the QuantizeLinear after it.

#include <array>
#include <optional>

#include "graph/call.h"
#include "graph/patch.h"
#include "graph/shapes.h"
#include "kernels/elementwise/int8_elements.h"
#include "ops/nn/sliding.h"

namespace ortolan {

inline bool Is8Bit(DataType type) { return type == DataType::kInt8 || type == DataType::kUint8; }
inline DataType TypeOfLevels(const QuantParams& params) {
  return params.is_signed ? DataType::kInt8 : DataType::kUint8;
}
inline const uint8_t* BytesOf(const Tensor& tensor) { return reinterpret_cast<const uint8_t*>(tensor.raw()); }
inline uint8_t* BytesOf(Tensor& tensor) { return reinterpret_cast<uint8_t*>(tensor.raw()); }

// Any function of one element: input 1 has its result for each of the 256 bytes.
struct Int8LookUp {
  static constexpr Operator kRecord = {"cpu:Int8LookUp", {.inputs = 2, .strided = 1}};

  void Infer(Shapes& io) const;
  void Run(Call& call) const;
};

// The sum, difference or product of two tensors that broadcast, with a kClip or no activation.
struct Int8Arithmetic {
  static constexpr Operator kRecord = {"cpu:Int8Arithmetic", {.inputs = 2, .strided = 0b11}};

  ScalarOp operation;
  std::array<std::optional<QuantParams>, 2> operands;  // One that has none is float32.
  QuantParams result;
  ScalarFunction activation;

  void Infer(Shapes& io) const;
  void Run(Call& call) const;
};

// Along the last axis.
struct Int8RowSoftmax {
  static constexpr Operator kRecord = {"cpu:Int8Softmax", {}};

  Int8Softmax softmax;
  DataType type;

  void Infer(Shapes& io) const;
  void Run(Call& call) const;
};

// For images of up to three spatial axes.
struct Int8AveragePool {
  static constexpr Operator kRecord = {"cpu:Int8AveragePool", {.strided = 1}};

  QuantParams input, result;
  std::optional<Sliding> sliding;  // Without it, one window covers each image.
  bool counts_padding = false, keeps_axes = true;

  void Infer(Shapes& io) const;
  void Run(Call& call) const;
};

// Adds a node of one of the above.
template <class Op>
Wire AddOperation(Patch& patch, Op op, const Wires& inputs) {
  return patch.Op(Op::kRecord, Share(new OperationOf<Op>(std::move(op))), inputs);
}

}  // namespace ortolan
