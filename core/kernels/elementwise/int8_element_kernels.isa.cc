#include "kernels/elementwise/int8_element_kernels.h"

#include "kernels/simd/lanes.h"
#include "kernels/simd/levels.h"
#include "kernels/simd/look_up.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kVectorBytes = sizeof(Vec);
using Bytes = int8_t __attribute__((vector_size(kVectorBytes)));

void Quantize(const float* x, float scale, Requantization to, uint8_t* y, int64_t count) {
  ForEachVector(count, [=](int64_t at, int lanes) __attribute__((always_inline)) {
    StoreBytes(y + at, Requantized(LoadPart(x + at, lanes < kLanes, lanes) / scale, to), lanes);
  });
}

template <bool kAccumulates>
void Dequantize(const uint8_t* x, Dequantization by, float* y, int64_t count) {
  ForEachVector(count, [=](int64_t at, int lanes) __attribute__((always_inline)) {
    Vec values = Dequantized(x + at, by, lanes);
    if constexpr (kAccumulates) values += LoadPart(y + at, lanes < kLanes, lanes);
    StorePart(y + at, values, lanes < kLanes, lanes);
  });
}

FloatRange Range(const float* x, int64_t count) {
  constexpr int kChains = 4;
  Vec least[kChains] = {}, most[kChains] = {};
  const auto note = [&](int chain, Vec values) __attribute__((always_inline)) {
    least[chain] = values < least[chain] ? values : least[chain];
    most[chain] = values > most[chain] ? values : most[chain];
  };
  for (; count >= kChains * kLanes; count -= kChains * kLanes, x += kChains * kLanes) {
    ORTOLAN_UNROLL for (int chain = 0; chain < kChains; ++chain) note(chain, Load(x + chain * kLanes));
  }
  ForEachPiece(count, [&](auto piece) { note(0, piece.Read(x)); });
  ORTOLAN_UNROLL for (int chain = 1; chain < kChains; ++chain) note(0, least[chain]), note(0, most[chain]);
  return {-MaxOfLanes(-least[0]), MaxOfLanes(most[0])};
}

// Maps whole vectors of bytes with `function`, and the rest through the table.
template <class Function>
[[gnu::always_inline]] inline void MapBytes([[maybe_unused]] const uint8_t* table, const uint8_t* x, uint8_t* y,
                                            int64_t count, Function function) {
  int64_t at = 0;
  for (; at + kVectorBytes <= count; at += kVectorBytes) StoreWords(y + at, (Words)function((Bytes)LoadWords(x + at)));
#if defined(__AVX512BW__)
  if (const __mmask64 rest = (uint64_t{1} << (count - at)) - 1) {
    _mm512_mask_storeu_epi8(y + at, rest, (__m512i)function((Bytes)_mm512_maskz_loadu_epi8(rest, x + at)));
  }
#else
  for (; at < count; ++at) y[at] = table[x[at]];
#endif
}

#if defined(__AVX2__)
// A shuffle reads a row of 16 entries, and gives 0 for a negative index. With 16 less for each further row, a byte thus
// picks from its own row and all before it. Each row is stored XOR the one before, so all picks but its own cancel.
// The two halves of the table are read so, and the top bit chooses between them.
void LookUpBytes(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t count) {
  Words rows[16];
  ORTOLAN_UNROLL for (int row = 0; row < 16; ++row) {
    rows[row] = RepeatBytes(table + 16 * row) ^ (row % 8 > 0 ? RepeatBytes(table + 16 * (row - 1)) : Words{});
  }
  MapBytes(table, x, y, count, [&](Bytes bytes) __attribute__((always_inline)) {
    Bytes indices = bytes & 0x7F;
    Words low{}, high{};
    ORTOLAN_UNROLL for (int row = 0; row < 8; ++row) {
      low ^= ShuffleBytes(rows[row], (Words)indices);
      high ^= ShuffleBytes(rows[8 + row], (Words)indices);
      indices = (Bytes)Opaque((Words)(indices - 16));
    }
    return bytes < 0 ? (Bytes)high : (Bytes)low;
  });
}
#elif defined(ORTOLAN_NEON)
// Each instruction reads a quarter of the table, and leaves a byte whose index is beyond that as it is.
void LookUpBytes(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t count) {
  uint8x16x4_t quarters[4];
  ORTOLAN_UNROLL for (int quarter = 0; quarter < 4; ++quarter) quarters[quarter] = vld1q_u8_x4(table + 64 * quarter);
  MapBytes(table, x, y, count, [&](Bytes bytes) __attribute__((always_inline)) {
    uint8x16_t found = vqtbl4q_u8(quarters[0], (uint8x16_t)bytes);
    ORTOLAN_UNROLL for (int quarter = 1; quarter < 4; ++quarter) {
      found = vqtbx4q_u8(found, quarters[quarter], veorq_u8((uint8x16_t)bytes, vdupq_n_u8(64 * quarter)));
    }
    return found;
  });
}
#else
void LookUpBytes(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = table[x[i]];
}
#endif

#if defined(__AVX512BW__)
// In assembly, so that nothing around it is compiled for VBMI.
void LookUpByPermutes(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t count) {
  const Words quarters[] = {LoadWords(table), LoadWords(table + 64), LoadWords(table + 128), LoadWords(table + 192)};
  MapBytes(table, x, y, count, [&](Bytes bytes) __attribute__((always_inline)) {
    Bytes low = bytes, high = bytes;
    asm("vpermi2b %2, %1, %0" : "+v"(low) : "v"(quarters[0]), "v"(quarters[1]));
    asm("vpermi2b %2, %1, %0" : "+v"(high) : "v"(quarters[2]), "v"(quarters[3]));
    return bytes < 0 ? high : low;
  });
}
#else
constexpr Int8ElementKernels::LookUp LookUpByPermutes = nullptr;
#endif

void Combine(const Int8Combination& shared, const void* a, const void* b, uint8_t* y, int64_t count) {
  Int8Combination how = shared;
  // A huge float, such as a mask, is scaled last. As infinity it would give NaN where it meets 0 or its opposite.
  const bool scales_last = how.is_float[1] && (how.multiplies || how.is_float[0]);
  const float last_factor = scales_last ? __builtin_fabsf(how.operands[1].factor) : 1;
  if (!how.multiplies) how.operands[0].factor /= last_factor;
  how.operands[1].factor /= last_factor;
  ForEachVector(count, [=](int64_t at, int lanes) __attribute__((always_inline)) {
    const auto read = [&](const void* from, int side) __attribute__((always_inline)) {
      if (!how.is_float[side]) return Dequantized(static_cast<const uint8_t*>(from) + at, how.operands[side], lanes);
      return LoadPart(static_cast<const float*>(from) + at, lanes < kLanes, lanes) * how.operands[side].factor;
    };
    const Vec first = read(a, 0), second = read(b, 1);
    const Vec combined = how.multiplies ? first * second : first + second;
    StoreBytes(y + at, Requantized(combined * last_factor, how.result), lanes);
  });
}

[[gnu::always_inline]] inline Vec Exponentials(const Int8Softmax& softmax, IntVec distances) {
  const auto* fine = reinterpret_cast<const uint32_t*>(softmax.exponentials);
  if constexpr (kLanes < 8) return (Vec)LookUp<256>(fine, distances);
  const auto* coarse = reinterpret_cast<const uint32_t*>(softmax.sixteenths);
  return (Vec)LookUp<16>(fine, distances) * (Vec)LookUp<16>(coarse, distances >> 4);
}

void Softmax(const Int8Softmax& softmax, const uint8_t* x, uint8_t* y, int64_t rows, int64_t length,
             float* __restrict scratch) {
  const uint8_t flip = softmax.flip;
  const Requantization to = softmax.result;
  for (int64_t row = 0; row < rows; ++row, x += length, y += length) {
    uint8_t largest = 0;
    for (int64_t i = 0; i < length; ++i) largest = Max<uint8_t>(largest, x[i] ^ flip);
    // Only the lowest byte of a distance is read, and flipping both of its sides leaves that as it is.
    const uint32_t top = largest ^ flip;
    Vec sum{};
    ForEachVector(length, [&](int64_t at, int lanes) __attribute__((always_inline)) {
      const Vec terms = Exponentials(softmax, (IntVec)(top - LoadBytes(x + at, lanes)));
      Store(scratch + at, terms);
      sum += lanes < kLanes ? LastPiece{at, lanes}.Pad(terms, 0) : terms;
    });
    const float factor = 1 / (SumOfLanes(sum) * softmax.result_scale);
    ForEachVector(length, [&](int64_t at, int lanes) __attribute__((always_inline)) {
      const Vec level = Min(Load(scratch + at) * factor, Splat(to.high));
      StoreBytes(y + at, (Words)(level + kIntegerMaker) + to.zero, lanes);
    });
  }
}

uint32_t Sum(const uint8_t* x, int64_t count) {
  uint32_t sum = 0;
#if defined(__x86_64__)
  __m128i halves{};
  for (; count >= 16; count -= 16, x += 16) {
    halves += _mm_sad_epu8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(x)), __m128i{});
  }
  sum = static_cast<uint32_t>(halves[0] + halves[1]);
#endif
  for (int64_t i = 0; i < count; ++i) sum += x[i];
  return sum;
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const Int8ElementKernels& CompiledFor<Int8ElementKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr Int8ElementKernels kFamily = {
      Quantize, Dequantize<false>, Dequantize<true>, Range, LookUpBytes, LookUpByPermutes, Combine, Softmax, Sum};
  return kFamily;
}

}  // namespace ortolan
