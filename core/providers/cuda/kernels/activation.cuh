#pragma once

#include "kernels/elementwise/scalar_op.h"
#include "providers/cuda/kernels/common.cuh"

namespace ortolan::cuda {

__device__ inline float Sigmoid(float x) { return 1 / (1 + expf(-x)); }
__device__ inline float Clamp(float x, float low, float high) { return Smaller(Larger(x, low), high); }

// Out of line, since it is long and a kernel calls it in several places.
[[gnu::noinline]] __device__ inline float ActivateSlowly(ScalarFunction activation, float x) {
  const auto [op, alpha, beta] = activation;
  switch (op) {
    case ScalarOp::kLeakyRelu: return x < 0 ? alpha * x : x;
    case ScalarOp::kHardSigmoid: return Clamp(alpha * x + beta, 0, 1);
    case ScalarOp::kHardSwish: return x * Clamp(x / 6 + 0.5F, 0, 1);
    case ScalarOp::kSigmoid: return Sigmoid(x);
    case ScalarOp::kSwish: return x * Sigmoid(alpha * x);
    case ScalarOp::kTanh: return tanhf(x);
    case ScalarOp::kGelu: return 0.5F * Larger(x, -FLT_MAX) * erfcf(-0.70710678F * x);
    case ScalarOp::kGeluTanh: return x * Sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
    case ScalarOp::kErf: return erff(x);
    case ScalarOp::kExp: return expf(x);
    case ScalarOp::kLog: return logf(x);
    case ScalarOp::kSqrt: return sqrtf(x);
    case ScalarOp::kSoftplus: return Larger(x, 0.0F) + log1pf(expf(-fabsf(x)));
    case ScalarOp::kSin: return sinf(x);
    case ScalarOp::kCos: return cosf(x);
    default: return x;
  }
}

__device__ inline float Activate(const ScalarFunction& activation, float x) {
  if (activation.op == ScalarOp::kIdentity) return x;
  if (activation.op == ScalarOp::kClip) return Clamp(x, activation.alpha, activation.beta);
  return ActivateSlowly(activation, x);
}

}  // namespace ortolan::cuda
