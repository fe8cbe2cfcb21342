#pragma once

#include <cstdint>
#include <limits>

#include "base/cpu/cpu.h"
#include "kernels/gemm/gemm.h"

namespace ortolan {

// The part of an epilogue that kernels apply in registers: clamp(scale sum + bias + addend).
struct Finish {
  float scale = 1;
  bool clamps = false;
  float low = 0, high = 0;
  const float* bias = nullptr;
  const float* addend = nullptr;  // Laid out as the result is.
};

inline bool IsClamp(const Activation& activation) {
  return activation.kind == Activation::kRelu || activation.kind == Activation::kClip;
}

// For the results that start `offset` elements into the output, in column `column`.
inline Finish FinishAt(const Epilogue& epilogue, int64_t offset, int64_t column) {
  const Activation& activation = epilogue.activation;
  const bool relu = activation.kind == Activation::kRelu;
  return {.scale = epilogue.scale,
          .clamps = IsClamp(activation),
          .low = relu ? 0 : activation.alpha,
          .high = relu ? std::numeric_limits<float>::infinity() : activation.beta,
          .bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr,
          .addend = epilogue.residual != nullptr ? epilogue.residual + offset : nullptr};
}

// Applies an activation that a Finish leaves out, to a block of results that is still in the cache.
void ActivateUnlessClamped(const Activation& activation, float* y, int64_t rows, int64_t columns, int64_t stride,
                           Isa isa);

}  // namespace ortolan
