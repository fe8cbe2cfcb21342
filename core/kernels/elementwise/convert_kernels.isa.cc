#include "kernels/elementwise/convert_kernels.h"

#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

using enum DataType;

// Loops that the compiler vectorises by itself.
template <class From, class To, class Through = To>
bool Cast(const void* source, void* destination, int64_t count) {
  const From* __restrict from = static_cast<const From*>(source);
  To* __restrict to = static_cast<To*>(destination);
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(static_cast<Through>(from[i]));
  return true;
}

template <class To>
bool FromBooleans(const void* source, void* destination, int64_t count) {
  const auto* __restrict from = static_cast<const uint8_t*>(source);
  To* __restrict to = static_cast<To*>(destination);
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>((from[i] + 255) >> 8);  // 1 for any byte but 0.
  return true;
}

// C++ defines the conversion only for floats that fit.
template <class To>
bool Truncate(const void* source, void* destination, int64_t count) {
  const auto* from = static_cast<const float*>(source);
  int beyond = 0;
  for (int64_t i = 0; i < count; ++i) beyond |= !(__builtin_fabsf(from[i]) < 0x1p31F);
  return beyond == 0 && Cast<float, To, int32_t>(source, destination, count);
}

#if defined(__F16C__)
// The last group overlaps the one before it.
template <class Body>
bool InGroupsOfEight(int64_t count, Body body) {
  if (count < 8) return false;
  for (int64_t i = 0; i < count - 8; i += 8) body(i);
  body(count - 8);
  return true;
}

bool FromHalves(const void* source, void* destination, int64_t count) {
  return InGroupsOfEight(count, [=](int64_t i) {
    const auto* halves = reinterpret_cast<const __m128i_u*>(static_cast<const uint16_t*>(source) + i);
    _mm256_storeu_ps(static_cast<float*>(destination) + i, _mm256_cvtph_ps(_mm_loadu_si128(halves)));
  });
}

bool ToHalves(const void* source, void* destination, int64_t count) {
  return InGroupsOfEight(count, [=](int64_t i) {
    auto* halves = reinterpret_cast<__m128i_u*>(static_cast<uint16_t*>(destination) + i);
    _mm_storeu_si128(
        halves, _mm256_cvtps_ph(_mm256_loadu_ps(static_cast<const float*>(source) + i), _MM_FROUND_TO_NEAREST_INT));
  });
}
#elif defined(__aarch64__)
constexpr auto FromHalves = Cast<__fp16, float>;
constexpr auto ToHalves = Cast<float, __fp16>;
#endif

constexpr int Pair(DataType from, DataType to) { return static_cast<int>(from) << 8 | static_cast<int>(to); }

bool Convert(DataType from, const void* source, DataType to, void* destination, int64_t count) {
  switch (Pair(from, to)) {
#if defined(__F16C__) || defined(__aarch64__)
    case Pair(kFloat16, kFloat32): return FromHalves(source, destination, count);
    case Pair(kFloat32, kFloat16): return ToHalves(source, destination, count);
#endif
    case Pair(kBool, kFloat32): return FromBooleans<float>(source, destination, count);
    case Pair(kFloat32, kBool): return Cast<float, uint8_t, bool>(source, destination, count);
    case Pair(kBool, kInt32): return FromBooleans<int32_t>(source, destination, count);
    case Pair(kBool, kInt64): return FromBooleans<int64_t>(source, destination, count);
    case Pair(kUint8, kFloat32): return Cast<uint8_t, float>(source, destination, count);
    case Pair(kInt8, kFloat32): return Cast<int8_t, float>(source, destination, count);
    case Pair(kInt32, kFloat32): return Cast<int32_t, float>(source, destination, count);
    case Pair(kInt64, kFloat32): return Cast<int64_t, float>(source, destination, count);
    case Pair(kUint8, kInt32): return Cast<uint8_t, int32_t>(source, destination, count);
    case Pair(kInt8, kInt32): return Cast<int8_t, int32_t>(source, destination, count);
    case Pair(kInt32, kUint8):
    case Pair(kInt32, kInt8): return Cast<int32_t, uint8_t>(source, destination, count);
    case Pair(kInt32, kInt16): return Cast<int32_t, int16_t>(source, destination, count);
    case Pair(kFloat32, kUint8):
    case Pair(kFloat32, kInt8): return Truncate<uint8_t>(source, destination, count);
    case Pair(kFloat32, kInt32): return Truncate<int32_t>(source, destination, count);
    case Pair(kFloat32, kInt64): return Truncate<int64_t>(source, destination, count);
    default: return false;
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const ConvertKernels& CompiledFor<ConvertKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr ConvertKernels kFamily = {ORTOLAN_ISA::Convert};
  return kFamily;
}

}  // namespace ortolan
