#include "kernels/gemm/double_kernels.h"

#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

using DoubleVec = double __attribute__((vector_size(sizeof(Vec))));

// As for floats, a tile of sums takes three quarters of the registers.
constexpr int kWidth = kLanes / 2, kTileRows = DoubleKernels::kTileRows, kTileVectors = kRegisters / 8;
static_assert(DoubleKernels::kMostColumns % (kTileVectors * kWidth) == 0);

[[gnu::always_inline]] inline DoubleVec AddProduct(DoubleVec a, DoubleVec b, DoubleVec sum) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(a, b, sum);
#elif defined(ORTOLAN_NEON)
  return vfmaq_f64(sum, a, b);
#elif defined(__FMA__)
  if constexpr (kIsa == Isa::kAvx2) {
    asm("vfmadd231pd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
  return a * b + sum;
#else
  return a * b + sum;
#endif
}

// These touch only the first `count` doubles, which is at least one. The narrowest vectors hold two.
[[gnu::always_inline]] inline DoubleVec Read(const double* from, int count = kWidth) {
  if (count == kWidth) return (DoubleVec)Load(reinterpret_cast<const float*>(from));
#if defined(__AVX2__)
  if constexpr (kIsa != Isa::kBaseline) return (DoubleVec)LoadFirst(reinterpret_cast<const float*>(from), 2 * count);
#endif
  return DoubleVec{*from};
}

[[gnu::always_inline]] inline void Write(double* to, DoubleVec value, int count = kWidth) {
  if (count == kWidth) return Store(reinterpret_cast<float*>(to), (Vec)value);
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
}

template <int kRows, int kVectors>
void MultiplyTile(const DoubleProduct& product, int64_t first_row) {
  DoubleVec sums[kRows][kVectors];
  ORTOLAN_UNROLL for (auto& row : sums) { ORTOLAN_UNROLL for (DoubleVec& sum : row) sum = DoubleVec{}; }
  const int64_t a_stride = product.a_stride, b_stride = product.b_stride, c_stride = product.c_stride;
  const double *a = product.a + first_row * a_stride, *b = product.b;
  for (int64_t k = 0; k < product.depth; ++k, b += b_stride) {
    DoubleVec weights[kVectors];
    ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) weights[vector] = Read(b + vector * kWidth);
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      const DoubleVec factor = a[row * a_stride + k] - DoubleVec{};
      ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = AddProduct(factor, weights[vector], sums[row][vector]);
      }
    }
  }
  const int last_count = static_cast<int>(product.columns) - (kVectors - 1) * kWidth;
  const bool adds = product.adds;
  double* c = product.c + first_row * c_stride;
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
    ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      const int count = vector == kVectors - 1 ? last_count : kWidth;
      double* to = c + row * c_stride + vector * kWidth;
      Write(to, adds ? Read(to, count) + sums[row][vector] : sums[row][vector], count);
    }
  }
}

template <int kVectors = kTileVectors>
void Multiply(const DoubleProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kWidth) return Multiply<kVectors - 1>(product);
  }
  int64_t row = 0;
  for (; row + kTileRows <= product.rows; row += kTileRows) MultiplyTile<kTileRows, kVectors>(product, row);
  for (; row + 2 <= product.rows; row += 2) MultiplyTile<2, kVectors>(product, row);
  if (row < product.rows) MultiplyTile<1, kVectors>(product, row);
}

void Pack(const double* from, int64_t stride, int64_t rows, int64_t columns, double* to) {
  for (int64_t row = 0; row < rows; ++row, from += stride, to += kTileVectors * kWidth) {
    for (int64_t at = 0; at < columns; at += kWidth) {
      Write(to + at, Read(from + at, static_cast<int>(Min<int64_t>(kWidth, columns - at))));
    }
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const DoubleKernels& CompiledFor<DoubleKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr DoubleKernels kFamily = {kWidth, kTileVectors * kWidth, Multiply<>, Pack};
  return kFamily;
}

}  // namespace ortolan
