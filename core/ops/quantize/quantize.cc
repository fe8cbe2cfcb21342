#include "ops/quantize/quantize.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/elementwise/int8_elements.h"
#include "kernels/elementwise/quantize_kernels.h"
#include "ops/math/elementwise.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

constexpr DataType kFloat = DataType::kFloat32;

Quantization QuantizationOf(const Stretch& stretch) {
  return {stretch.In<float>(1), stretch.In<float>(2), stretch.steps[1], stretch.steps[2]};
}

// The kernels repeat a scale or a zero point, but never the values.
bool Repeats(const Tensor& x, const Tensor& y) {
  return x.size() != y.size() || (!x.dense() && std::ranges::find(x.strides(), 0) != x.strides().end());
}

// Only if the two tensors are 8-bit integers and float32 in one layout, with a single scale and zero point.
std::optional<QuantParams> ParamsForOneRun(const Tensor& levels, const Tensor& reals, const Tensor& scale,
                                           const Tensor& zero) {
  const bool bytes = levels.type() == DataType::kInt8 || levels.type() == DataType::kUint8;
  if (!bytes || reals.type() != kFloat || levels.shape() != reals.shape() || scale.size() != 1 || zero.size() != 1) {
    return std::nullopt;
  }
  for (int64_t axis = 0; axis < levels.rank(); ++axis) {
    if (levels.dim(axis) > 1 && levels.stride(axis) != reals.stride(axis)) return std::nullopt;
  }
  if (std::abs(ToDouble(zero)) > 255 || ToDouble(zero) != std::floor(ToDouble(zero))) return std::nullopt;
  return QuantParams{static_cast<float>(ToDouble(scale)), static_cast<int32_t>(ToDouble(zero)),
                     IsSigned(levels.type())};
}

}  // namespace

void Quantize(const Context& context, const Tensor& x, const Tensor& scale, const Tensor& zero, Tensor& y,
              bool saturate) {
  const DataType type = y.type();
  if (IsFloat(type)) {
    return MapElements(
        context, {&x, &scale, &zero}, y, {{kFloat, kFloat, kFloat}, type, 40}, [&](const Stretch& stretch) {
          float levels[kStretchBytes / sizeof(float)];
          for (int64_t i = 0; i < stretch.count; ++i) {
            const float level = stretch.In<float>(0)[i] / stretch.In<float>(1)[i], offset = stretch.In<float>(2)[i];
            levels[i] = offset == 0 ? level : level + offset;  // Adding 0 would lose the sign of -0.
          }
          Convert(kFloat, levels, type, stretch.output, stretch.count, {.saturate = saturate});
        });
  }
  if (const std::optional<QuantParams> params = ParamsForOneRun(y, x, scale, zero)) {
    return QuantizeToInt8(context, x.data<float>(), *params, reinterpret_cast<uint8_t*>(y.raw()), y.size());
  }
  const auto levels = static_cast<float>(1 << TraitsOf(type).bits);
  const float low = IsSigned(type) ? -levels / 2 : 0;
  const LoopSignature signature = {{kFloat, kFloat, kFloat}, DataType::kInt32, 0.7, !Repeats(x, y)};
  MapElements(context, {&x, &scale, &zero}, y, signature, [&](const Stretch& stretch) {
    Kernels<QuantizeKernels>().quantize(stretch.In<float>(0), QuantizationOf(stretch), low, low + levels - 1,
                                        stretch.Out<int32_t>(), stretch.count);
  });
}

void Dequantize(const Context& context, const Tensor& x, const Tensor& scale, const Tensor& zero, Tensor& y) {
  if (const std::optional<QuantParams> params = ParamsForOneRun(x, y, scale, zero)) {
    return DequantizeInt8(context, reinterpret_cast<const uint8_t*>(x.raw()), *params, y.data<float>(), y.size());
  }
  const LoopSignature signature = {{kFloat, kFloat, kFloat}, kFloat, 0.5, !Repeats(x, y)};
  MapElements(context, {&x, &scale, &zero}, y, signature, [](const Stretch& stretch) {
    Kernels<QuantizeKernels>().dequantize(stretch.In<float>(0), QuantizationOf(stretch), stretch.Out<float>(),
                                          stretch.count);
  });
}

DataType QuantizedType(DataType type) {
  Require(IsNumber(type) && SizeOf(type) <= 2, "cannot quantise to {}: it needs a number of at most 16 bits", type);
  return type;
}

}  // namespace ortolan
