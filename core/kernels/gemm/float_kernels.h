#pragma once

// The micro-kernels for floating-point weights.

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

// Copies a matrix with any strides into dense rows that are `stride` elements apart.
template <class T>
using MatrixCopier = void (*)(const BasicMatrixView<T>& matrix, T* to, int64_t stride);

// Each of these adds the products of a sum one by one along the depth, so its bits depend on no other row or column.
struct FloatKernels {
  // Up to this many rows read a transposed `b` in place. For more, packing it is faster.
  static constexpr int kMostTransposingRows = 2;

  MicroKernel float32;
  // These widen weights as they load them. They take only panels that reach into the last vector of the tile.
  MicroKernel float16, bfloat16;
  MicroKernel bfloat16_pairs;  // Needs MultipliesPairs.
  // For a block of float32 whose columns are dense and `stride` apart.
  BlockKernel multiply_transposed;

  MatrixCopier<float> copy;
};

// For a `b` too narrow to fill a vector. Its columns are dense and `stride` apart, and vectors run along the depth.
struct ThinKernels {
  static constexpr int kMostColumns = 4;

  MicroKernel float32;
};

struct DoubleKernels {
  MicroKernel float64;
  MatrixCopier<double> copy;
};

}  // namespace ortolan
