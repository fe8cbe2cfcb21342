#include "ops/quantize/block_format.h"

#include <bit>

#include "base/error.h"
#include "ops/common/tensors.h"

namespace ortolan {

BlockFormat::BlockFormat(const Attributes& attributes)
    : depth(attributes.Int("K")),
      columns(attributes.Int("N")),
      bits(attributes.Int("bits", 4)),
      block(attributes.Int("block_size")) {
  constexpr int64_t kLargest = int64_t{1} << 27;
  Require(depth >= 0 && depth <= kLargest && columns >= 0 && columns <= kLargest,
          "K and N must be from 0 to {}, got {} and {}", kLargest, depth, columns);
  Require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, got {}", bits);
  Require(block >= 16 && block <= kLargest && std::has_single_bit<uint64_t>(block),
          "block_size must be a power of two from 16 to {}, got {}", kLargest, block);
  Require(!attributes.Flag("weight_prepacked"),
          "cannot read weights that were prepacked for onnxruntime's CUDA kernels");
}

Tensor BlockFormat::Zeros(const Context& context, const Tensor& given) const {
  const int64_t count = blocks(), stride = zero_bytes();
  if (given && IsFloat(given.type())) return Converted(context, given, DataType::kFloat32).ViewAs({columns, count});
  Tensor zeros(DataType::kFloat32, {columns, count}, context.memory());
  const uint8_t* codes = given ? given.data<uint8_t>() : nullptr;
  context.ParallelFor(columns, 3.0 * static_cast<double>(count), [&](Chunk chunk) {
    for (int64_t column = chunk.begin; column < chunk.end; ++column) {
      float* to = zeros.data<float>() + column * count;
      for (int64_t i = 0; i < count; ++i) {
        to[i] = codes != nullptr ? static_cast<float>(CodeAt(codes + column * stride, i, bits)) : default_zero();
      }
    }
  });
  return zeros;
}

}  // namespace ortolan
