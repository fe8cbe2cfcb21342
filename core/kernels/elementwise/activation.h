#pragma once

#include <cstdint>

namespace ortolan {

// A function of one float, as data, so that a kernel can apply it to results that are still in registers.
// Each kind means what the ONNX operator of that name does.
struct Activation {
  enum Kind : uint8_t {
    kNone,
    kRelu,
    kClip,         // Between alpha and beta.
    kLeakyRelu,    // Slope alpha below zero.
    kHardSigmoid,  // clip(alpha x + beta, 0, 1)
    kHardSwish,
    kSigmoid,
    kSwish,  // x sigmoid(alpha x)
    kTanh,
    kGelu,
    kGeluTanh,
    kErf,
    kExp,
    kLog,
    kSqrt,
    kSoftplus,
    kSin,
    kCos,
  };

  Kind kind = kNone;
  float alpha = 0;
  float beta = 0;
};

}  // namespace ortolan
