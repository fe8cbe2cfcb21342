#pragma once

// What the attention kernels share: how they read heads, which keys a query sees, and what becomes of a product.

#include "providers/cuda/kernels/attention.h"
#include "providers/cuda/kernels/common.cuh"

namespace ortolan::cuda {

template <class T>
inline constexpr int kPieceSize = kPieceBytes / sizeof(T);

template <class T>
using Piece = Pack<T, kPieceSize<T>>;

template <class T>
__device__ T* RowOf(const Heads& heads, int64_t batch, int64_t head, int64_t row) {
  return static_cast<T*>(heads.data) + (batch * heads.batch_stride + head * heads.head_stride + row * heads.row_stride);
}

// With zeros from column `size` on.
template <class T>
__device__ Piece<T> PieceOf(const Heads& heads, const T* row, int64_t column, int64_t size) {
  if (heads.in_pieces && column < size) return Load<kPieceSize<T>>(row + column);
  Piece<T> piece{};
#pragma unroll
  for (int i = 0; i < kPieceSize<T>; ++i) {
    if (column + i < size) piece.at[i] = row[(column + i) * heads.column_stride];
  }
  return piece;
}

struct KeyRange {
  int64_t begin, end;

  __device__ bool Has(int64_t key) const { return key >= begin && key < end; }
};

__device__ inline KeyRange KeysOf(const AttentionProblem& problem, int64_t batch, int64_t query) {
  const int64_t position = query + (problem.offsets != nullptr ? problem.offsets[batch] : problem.offset);
  const int64_t count = problem.key_counts != nullptr ? Smaller(problem.key_counts[batch], problem.keys) : problem.keys;
  return {problem.keys_before < 0 ? 0 : Larger<int64_t>(position - problem.keys_before, 0),
          problem.keys_after < 0 ? count : Smaller(position + problem.keys_after + 1, count)};
}

// Scales, caps and masks the products of one query.
class Scorer {
 public:
  Scorer() = default;
  __device__ Scorer(const AttentionProblem& problem, int64_t batch, int64_t head, int64_t query)
      : seen_(query < problem.queries ? KeysOf(problem, batch, query) : KeyRange{0, 0}),
        mask_row_(batch * problem.mask.batch_stride + head * problem.mask.head_stride +
                  query * problem.mask.row_stride) {}

  __device__ float operator()(const AttentionProblem& problem, float product, int64_t key) const {
    if (!seen_.Has(key)) return -INFINITY;
    float score = product * problem.scale;
    if (problem.softcap > 0) score = problem.softcap * tanhf(score / problem.softcap);
    const void* const mask = problem.mask.data;
    if (mask == nullptr) return score;
    const int64_t at = mask_row_ + key * problem.mask.column_stride;
    if (problem.mask_type == DataType::kFloat32) return score + static_cast<const float*>(mask)[at];
    if (problem.mask_type == DataType::kFloat16)
      return score + static_cast<float>(static_cast<const __half*>(mask)[at]);
    if (problem.mask_type == DataType::kBfloat16)
      return score + static_cast<float>(static_cast<const __nv_bfloat16*>(mask)[at]);
    return static_cast<const uint8_t*>(mask)[at] != 0 ? score : score - INFINITY;
  }

 private:
  KeyRange seen_;
  int64_t mask_row_;
};

// A running maximum starts here and not at minus infinity, so that a masked score less the maximum is never NaN.
inline constexpr float kLowestMaximum = -FLT_MAX;

// Divides a query's weights, or their sum over the values, by the sum of the weights.
class Normalizer {
 public:
  __device__ Normalizer(const AttentionProblem& problem, float sum)
      : zero_(problem.zero_when_nan ? !(sum > 0) : sum == 0 && problem.zero_when_all_masked), factor_(1 / sum) {}

  __device__ float operator()(float total) const { return zero_ ? 0 : total * factor_; }

 private:
  bool zero_;
  float factor_;
};

}  // namespace ortolan::cuda
