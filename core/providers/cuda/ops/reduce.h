#pragma once

#include "providers/cuda/runtime/stream.h"

namespace ortolan::cuda {

enum class Statistic : uint8_t { kSum, kMean, kMax, kMin, kSumOfSquares, kL2 };

// Both leave the axes with size 1. The first gives the type of `x`, or that of its partial results: float32 or int64.
Tensor Reduced(Stream& stream, const Tensor& x, const Shape& axes, Statistic statistic);

struct Moments {
  Tensor mean, variance;  // Dense float32.
};
Moments MomentsOf(Stream& stream, const Tensor& x, const Shape& axes);

}  // namespace ortolan::cuda
