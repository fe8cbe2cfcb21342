// MatMulFpQ4, the forerunner of MatMulNBits. Its weights are one run of bytes: for each column, blocks of 32 codes.
//
//   float32 scale | a zero point, unless blk_quant_type is 0 and it is 8 | 16 bytes
//
// Byte i holds code i in its low half, and code i + 16 in its high half.

#include "ops/common/family.h"
#include "ops/contrib/formulas.h"

namespace ortolan {
namespace contrib {
namespace {

bool LowerMatMulFpQ4(Patch& patch) {
  constexpr int64_t kBlock = 32, kScaleBytes = 4;
  const Tensor* sizes = patch.In(2).constant();
  Require(sizes != nullptr && sizes->size() == 2, "B_shape must be a constant [rows, columns]");
  const std::vector<int64_t> shape = ToIntegers(*sizes);
  Require(ElementCount(shape) > 0, "B_shape must be positive, got {}", shape);
  const int64_t depth = shape[0], columns = shape[1], blocks = CeilDivide(depth, kBlock);
  const bool has_zeros = patch.attributes().Flag("blk_quant_type", true);
  const int64_t header = kScaleBytes + (has_zeros ? 1 : 0), block_bytes = header + kBlock / 2;

  const Wire all = Reshape(patch.In(1), {columns * blocks, block_bytes});
  const auto bytes = [&](int64_t begin, int64_t end) {
    return patch.Op("Slice", {all, patch.Ints({begin}), patch.Ints({end}), patch.Ints({1})});
  };
  const Wire digits = CastTo(bytes(0, kScaleBytes), DataType::kInt64) * patch.Ints({1, 1 << 8, 1 << 16, 1 << 24});
  const Wire bits = CastTo(patch.Op("ReduceSum", {digits, patch.Ints({1})}, {{"keepdims", 0}}), DataType::kUint32);
  const Wire scales = patch.Op("BitCast", {bits}, {{"to", DataType::kFloat32}});
  const Wire zeros = has_zeros ? Reshape(CastTo(bytes(kScaleBytes, header), DataType::kFloat32), {-1}) : Wire();

  const Wire interleaved = patch.Op("Unpack", {bytes(header, block_bytes), patch.Int(kBlock)}, {{"bits", 4}});
  const Wire in_order = Transpose(Reshape(interleaved, {-1, kBlock / 2, 2}), {0, 2, 1});
  const Wire codes = patch.Op("Pack", {Reshape(in_order, {columns, blocks, kBlock})}, {{"bits", 4}});
  return patch.Replace(patch.Op("com.microsoft:MatMulNBits", {patch.In(0), codes, scales, zeros},
                                {{"K", depth}, {"N", columns}, {"bits", 4}, {"block_size", kBlock}}));
}

}  // namespace
}  // namespace contrib

Operators FpQ4Ops() {
  static constexpr Operator kOperators[] = {
      Decompose("com.microsoft:MatMulFpQ4", contrib::LowerMatMulFpQ4,
                "BitCast Cast Mul Pack ReduceSum Reshape Slice Transpose Unpack com.microsoft:MatMulNBits")};
  return kOperators;
}

}  // namespace ortolan
