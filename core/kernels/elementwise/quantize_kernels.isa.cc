#include "kernels/elementwise/quantize_kernels.h"

#include "kernels/simd/math.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// Stores function(x, scale, zero).
template <class Function>
void MapScaled(const float* x, Quantization by, float* y, int64_t count, Function function) {
  const Vec only_scale = Splat(*by.scale), only_zero = Splat(*by.zero);
  ForEachPiece(count, [=](auto piece) {
    piece.Write(y, function(piece.Read(x), by.scale_step == 0 ? only_scale : piece.Read(by.scale),
                            by.zero_step == 0 ? only_zero : piece.Read(by.zero)));
  });
}

void Quantize(const float* from, const Quantization& by, float low, float high, int32_t* to, int64_t count) {
  MapScaled(from, by, reinterpret_cast<float*>(to), count, [=](Vec x, Vec scale, Vec zero) {
    // Beyond 2^22, where this rounding fails, the result is clamped anyway.
    const Vec level = (x / scale + kRounder) - kRounder + zero;
    return (Vec) __builtin_convertvector(level > low ? Min(level, Splat(high)) : Splat(low), IntVec);
  });
}

void Dequantize(const float* from, const Quantization& by, float* to, int64_t count) {
  MapScaled(from, by, to, count, [](Vec x, Vec scale, Vec zero) { return (x - zero) * scale; });
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const QuantizeKernels& CompiledFor<QuantizeKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr QuantizeKernels kFamily = {Quantize, Dequantize};
  return kFamily;
}

}  // namespace ortolan
