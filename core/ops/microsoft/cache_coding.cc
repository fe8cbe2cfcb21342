#include "ops/microsoft/cache_coding.h"

#include "base/error.h"
#include "ops/attention/cache.h"
#include "ops/common/tensors.h"
#include "ops/quantize/quantize.h"

namespace ortolan {
namespace {

constexpr float kZeroOfNibbles = 8;

Tensor ScalesFor(const Context& context, const Tensor& scale, const Shape& of) {
  return Reshaped(context, scale, scale.size() == 1 ? Shape() : Shape{of[1], 1, of[3]});
}

Tensor Levels(const Context& context, DataType type, Shape shape, int64_t size) {
  shape[3] = size;
  return {type, shape, context.memory()};
}

}  // namespace

CacheCoding::CacheCoding(const Attributes& attributes, std::string_view mode_attribute)
    : mode_(attributes.Choice<Mode>(mode_attribute, "NONE", {"NONE", "PER_TENSOR", "PER_CHANNEL"})),
      nibbles_(quantized() && attributes.Int("kv_cache_bit_width", 8) == 4) {}

Dims CacheCoding::Kept(const Shapes& io, size_t past, size_t scale, DataType type, Dims fresh) const {
  if (!quantized()) {
    CacheType(io, past, type);
    return fresh;
  }
  Require(io.Has(past) && io.Has(scale), "a quantised cache needs a past and a scale");
  const DataType kept = io.Type(past);
  Require(nibbles_ ? kept == DataType::kUint8 : kept == DataType::kInt8 || kept == DataType::kFloat8E4M3FN,
          "a quantised cache is int8 or float8_e4m3fn at 8 bits and uint8 at 4, got {}", kept);
  const Dim scales = mode_ == Mode::kPerTensor ? Dim(1) : fresh[1] * fresh[3];
  Require(IsFloat(io.Type(scale)) && MayEqual(Product(io.Shape(scale)), scales),
          "the cache's scale must hold {} floats, got {}", scales, io.In(scale));
  if (nibbles_) {
    const int64_t size = io.Known(fresh[3]);
    Require(size % 2 == 0, "a cache of 4 bits needs heads of an even size, got {}", size);
    fresh[3] = size / 2;
  }
  return fresh;
}

Tensor CacheCoding::Encode(const Context& context, const Tensor& x, const Tensor& scale, DataType kept) const {
  Tensor levels(nibbles_ ? DataType::kUint4 : kept, x.shape(), context.memory());
  Quantize(context, x, ScalesFor(context, scale, x.shape()), Tensor::Scalar(nibbles_ ? kZeroOfNibbles : 0), levels);
  if (!nibbles_) return levels;
  Tensor packed = Levels(context, kept, x.shape(), x.dim(3) / 2);
  const auto* pair = reinterpret_cast<const uint8_t*>(levels.raw());
  for (uint8_t& byte : packed.values<uint8_t>()) {
    byte = static_cast<uint8_t>(pair[0] | pair[1] << 4);
    pair += 2;
  }
  return packed;
}

Tensor CacheCoding::Decode(const Context& context, const Tensor& kept, const Tensor& scale) const {
  Tensor levels = Dense(context, kept);
  if (nibbles_) {
    const Tensor packed = std::exchange(levels, Levels(context, kept.type(), kept.shape(), 2 * kept.dim(3)));
    auto* next = levels.data<uint8_t>();
    for (const uint8_t byte : packed.values<uint8_t>()) {
      *next++ = byte & 15;
      *next++ = byte >> 4;
    }
  }
  Tensor y(DataType::kFloat32, levels.shape(), context.memory());
  Dequantize(context, levels, ScalesFor(context, scale, y.shape()), Tensor::Scalar(nibbles_ ? kZeroOfNibbles : 0), y);
  return y;
}

}  // namespace ortolan
