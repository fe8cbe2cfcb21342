#pragma once

// Weights that are quantised by block, as MatMulNBits and GatherBlockQuantized store them. They stay packed.

#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

// weight[row, k] = (code[row, k] - zero[row, k >> block_shift]) scale[row, k >> block_shift]
struct LowBitMatrix {
  DataType type;  // Of the scales, and of all other floats.
  const uint8_t* codes;
  const void* scales;
  const void* zeros;  // Packed as the codes are, or floats, or null for `usual_zero`.
  bool float_zeros;
  float usual_zero;
  int64_t rows, depth, row_bytes, blocks, zero_bytes;
  int bits, block_shift;  // A byte's first code is in its lowest bits.
  int sign_bit = 0;       // The value of a signed code's highest bit.
};

// y[i, :] = weight[picks ? picks[i] : first + i, :]. A pick counts back if negative, and gives zeros if outside.
struct DequantizeProblem {
  LowBitMatrix matrix;
  const int64_t* picks;
  int64_t first, count;
  void* y;
};

// y[i, row] = x[i, :] . weight[row, :], with a warp for each. The depth is a multiple of kDepthStep, the codes are
// aligned to 4 bytes, and x to a pack.
struct LowBitProductProblem {
  static constexpr int64_t kDepthStep = 16;

  LowBitMatrix matrix;
  const void* x;
  int64_t count;
  void* y;
};

cudaError_t Launch(const DequantizeProblem& problem, cudaStream_t stream);
cudaError_t Launch(const LowBitProductProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
