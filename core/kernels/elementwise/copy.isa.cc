#include "kernels/elementwise/copy_kernels.h"
#include "kernels/simd/lanes.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

using std::byte;

template <class T, int kBytes>
using VectorOf [[gnu::vector_size(kBytes)]] = T;

template <class T>
T Read(const byte* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void Write(byte* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

template <class Body>
[[gnu::always_inline]] inline void ForEachRow(CopyAxis rows, const byte* from, byte* to, Body body) {
  for (int64_t row = 0; row < rows.size; ++row)
    body(from + row * rows.source_stride, to + row * rows.destination_stride);
}

// Covers a run of at least kStep with whole steps. The last step overlaps the one before it.
template <int64_t kStep, class Body>
[[gnu::always_inline]] inline void Cover(int64_t length, Body body) {
  for (int64_t at = 0; at < length; at += kStep) body(Min(at, length - kStep));
}

// Moves runs in the widest units that fit in them, since calling memcpy for a short one costs more than the copy.
template <int kUnit = sizeof(Vec)>
void CopyRuns(const CopyAxis& rows, int64_t bytes, const byte* source, byte* destination) {
  if constexpr (kUnit > 1) {
    if (bytes < kUnit) return CopyRuns<kUnit / 2>(rows, bytes, source, destination);
  }
  ForEachRow(rows, source, destination, [=](const byte* from, byte* to) {
    if (kUnit < sizeof(Vec)) {
      __builtin_memcpy(to, from, kUnit);
      __builtin_memcpy(to + bytes - kUnit, from + bytes - kUnit, kUnit);
    } else if (bytes <= 16 * kUnit) {
      Cover<kUnit>(bytes, [=](int64_t at) { __builtin_memcpy(to + at, from + at, kUnit); });
    } else {
      __builtin_memcpy(to, from, bytes);
    }
  });
}

template <class T>
void FillRuns(const CopyAxis& rows, int64_t bytes, const byte* source, byte* destination) {
  ForEachRow(rows, source, destination, [=](const byte* from, byte* to) {
    const auto pattern = Read<T>(from) - VectorOf<T, sizeof(Vec)>{};
    Cover<sizeof(Vec)>(bytes, [=](int64_t at) { Write(to + at, pattern); });
  });
}

// Transposes a square of 16-byte rows in log2(side) rounds of perfect shuffles.
template <class T, int kSide = 16 / sizeof(T)>
[[gnu::always_inline]] inline void TransposeNarrow(VectorOf<T, 16> (&rows)[kSide]) {
  [&]<int... kAt>(std::integer_sequence<int, kAt...>) {
#pragma GCC unroll 4
    for (int round = 1; round < kSide; round *= 2) {
      const VectorOf<T, 16> before[] = {rows[kAt]...};
#pragma GCC unroll 8
      for (int row = 0; row < kSide / 2; ++row) {
        const auto a = before[row], b = before[row + kSide / 2];
        rows[2 * row] = __builtin_shufflevector(a, b, (kAt / 2 + kAt % 2 * kSide)...);
        rows[2 * row + 1] = __builtin_shufflevector(a, b, (kAt / 2 + kAt % 2 * kSide + kSide / 2)...);
      }
    }
  }(std::make_integer_sequence<int, kSide>());
}

// Returns false where the plane is narrower than a square of such rows.
template <class Row, int kSide, class Transposer>
bool TransposeSquares(const CopyPlane& plane, const byte* source, byte* destination, Transposer transpose) {
  constexpr int64_t kSize = sizeof(Row) / kSide;
  const int64_t rows = plane.rows.size, columns = plane.columns.size;
  const int64_t source_stride = plane.columns.source_stride, destination_stride = plane.rows.destination_stride;
  if (rows < kSide || columns < kSide) return false;
  Cover<kSide>(rows, [=](int64_t row) {
    Cover<kSide>(columns, [=](int64_t column) {
      const byte* from = source + column * source_stride + row * kSize;
      byte* to = destination + row * destination_stride + column * kSize;
      Row square[kSide];
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) square[i] = Read<Row>(from + i * source_stride);
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) Write(to + i * destination_stride, square[i]);
    });
  });
  return true;
}

template <class T>
void CopyElements(const CopyPlane& plane, const byte* source, byte* destination) {
  // A short inner loop would be all overhead, and the block is in the cache whichever way it is walked.
  const bool by_columns = plane.columns.size < Min<int64_t>(plane.rows.size, 8);
  const CopyAxis inner = by_columns ? plane.rows : plane.columns;
  ForEachRow(by_columns ? plane.columns : plane.rows, source, destination, [=](const byte* from, byte* to) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < inner.size; ++i) {
      Write(to + i * inner.destination_stride, Read<T>(from + i * inner.source_stride));
    }
  });
}

// Gathers every kStep-th element, which the compiler does with shuffles. It splits the colours of pixels, and
// subsamples by 2.
template <class T, int64_t kStep>
void CopyAtStep(const CopyPlane& plane, const byte* source, byte* destination) {
  constexpr int64_t kSize = sizeof(T);
  ForEachRow(plane.rows, source, destination, [count = plane.columns.size](const byte* from, byte* to) {
    for (int64_t i = 0; i < count; ++i) Write(to + i * kSize, Read<T>(from + i * kStep * kSize));
  });
}

// Interleaves a few planes, as the colours of pixels.
template <class T, int64_t kPlanes>
void Interleave(const CopyPlane& plane, const byte* source, byte* __restrict destination) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t count = plane.rows.size, stride = plane.columns.source_stride;
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t colour = 0; colour < kPlanes; ++colour) {
      Write(destination + (i * kPlanes + colour) * kSize, Read<T>(source + colour * stride + i * kSize));
    }
  }
}

template <class T>
void CopyScattered(const CopyPlane& plane, const byte* source, byte* destination) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t bytes = plane.columns.size * kSize;
  const bool dense = plane.columns.destination_stride == kSize;
  if (dense && plane.columns.source_stride == 0 && bytes >= sizeof(Vec)) {
    return FillRuns<T>(plane.rows, bytes, source, destination);
  }
  if constexpr (kSize == sizeof(float)) {
    const int64_t stride = dense && bytes >= 2 * sizeof(Vec) ? plane.columns.source_stride : 0;
    if (stride == 2 * kSize) return CopyAtStep<T, 2>(plane, source, destination);
    if (stride == 3 * kSize) return CopyAtStep<T, 3>(plane, source, destination);
  }
  if (dense && plane.rows.source_stride == kSize) {
    if constexpr (kSize == sizeof(float)) {
      const int64_t planes = plane.rows.destination_stride == bytes ? plane.columns.size : 0;
      if (planes == 2) return Interleave<T, 2>(plane, source, destination);
      if (planes == 3) return Interleave<T, 3>(plane, source, destination);
    }
    if constexpr (kSize == sizeof(float) && kLanes > 4) {
      const auto wide = [](auto& square) { Transpose(square); };
      if (TransposeSquares<Vec, kLanes>(plane, source, destination, wide)) return;
    }
    const auto narrow = [](auto& square) { TransposeNarrow<T>(square); };
    if (TransposeSquares<VectorOf<T, 16>, 16 / kSize>(plane, source, destination, narrow)) return;
  }
  CopyElements<T>(plane, source, destination);
}

void Copy(const CopyPlane& plane, const byte* source, byte* destination) {
  const int64_t size = plane.element_size;
  if (plane.columns.source_stride == size && plane.columns.destination_stride == size) {
    return CopyRuns(plane.rows, plane.columns.size * size, source, destination);
  }
  if (size == 1) return CopyScattered<uint8_t>(plane, source, destination);
  if (size == 2) return CopyScattered<uint16_t>(plane, source, destination);
  if (size == 4) return CopyScattered<uint32_t>(plane, source, destination);
  if (size == 8) return CopyScattered<uint64_t>(plane, source, destination);
  CopyElements<VectorOf<uint64_t, 16>>(plane, source, destination);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const CopyKernels& CompiledFor<CopyKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr CopyKernels kFamily = {ORTOLAN_ISA::Copy};
  return kFamily;
}

}  // namespace ortolan
