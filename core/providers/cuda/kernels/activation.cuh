#pragma once

#include "kernels/elementwise/activation.h"
#include "providers/cuda/kernels/common.cuh"

namespace ortolan::cuda {

__device__ inline float Sigmoid(float x) { return 1 / (1 + expf(-x)); }
__device__ inline float Clamp(float x, float low, float high) { return Smaller(Larger(x, low), high); }

// Out of line, since it is long and a kernel calls it in several places.
[[gnu::noinline]] __device__ inline float ActivateSlowly(Activation activation, float x) {
  const auto [kind, alpha, beta] = activation;
  switch (kind) {
    case Activation::kLeakyRelu: return x < 0 ? alpha * x : x;
    case Activation::kHardSigmoid: return Clamp(alpha * x + beta, 0, 1);
    case Activation::kHardSwish: return x * Clamp(x / 6 + 0.5F, 0, 1);
    case Activation::kSigmoid: return Sigmoid(x);
    case Activation::kSwish: return x * Sigmoid(alpha * x);
    case Activation::kTanh: return tanhf(x);
    case Activation::kGelu: return 0.5F * Larger(x, -FLT_MAX) * erfcf(-0.70710678F * x);
    case Activation::kGeluTanh: return x * Sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
    case Activation::kErf: return erff(x);
    case Activation::kExp: return expf(x);
    case Activation::kLog: return logf(x);
    case Activation::kSqrt: return sqrtf(x);
    case Activation::kSoftplus: return Larger(x, 0.0F) + log1pf(expf(-fabsf(x)));
    case Activation::kSin: return sinf(x);
    case Activation::kCos: return cosf(x);
    case Activation::kNone:
    case Activation::kRelu:
    case Activation::kClip: break;
  }
  return x;
}

__device__ inline float Activate(const Activation& activation, float x) {
  if (activation.kind == Activation::kNone) return x;
  if (activation.kind == Activation::kRelu) return Larger(x, 0.0F);
  if (activation.kind == Activation::kClip) return Clamp(x, activation.alpha, activation.beta);
  return ActivateSlowly(activation, x);
}

}  // namespace ortolan::cuda
