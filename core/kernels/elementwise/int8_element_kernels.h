#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// A real number x becomes the 8-bit value clamp(round(x), low, high) + zero.
struct Requantization {
  float low, high;
  int32_t zero;
};

// A byte stands for the real number ((byte ^ flip) - zero) factor. Flipping the top bit makes a signed one unsigned.
struct Dequantization {
  uint32_t flip, zero;
  float factor;
};

// The requantised sum or product of two operands. One that is float32 is only multiplied by its factor.
struct Int8Combination {
  bool multiplies;
  bool is_float[2];
  Dequantization operands[2];
  Requantization result;
};

// A softmax depends only on how many levels each value lies below the largest of its row, so its exponentials come
// from a table. Wide vectors read that as two tables of 16, since exp(-s d) = exp(-s (d % 16)) exp(-s (d - d % 16)).
struct Int8Softmax {
  float exponentials[256];  // By that distance.
  float sixteenths[16];     // Every sixteenth of those.
  uint8_t flip;
  float result_scale;
  Requantization result;
};

struct FloatRange {
  float least, most;
};

// Loops over one run of 8-bit values, on the calling thread. An output may be the very same memory as an input of its
// type. Where they requantise, NaN gives the lowest value.
struct Int8ElementKernels {
  using LookUp = void (*)(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t count);

  // Requantises x / scale.
  void (*quantize)(const float* x, float scale, Requantization to, uint8_t* y, int64_t count);
  // Stores the real numbers in `y`, or adds them to it.
  void (*dequantize)(const uint8_t* x, Dequantization by, float* y, int64_t count);
  void (*accumulate)(const uint8_t* x, Dequantization by, float* y, int64_t count);
  // The range of 0 and of the values that are not NaN.
  FloatRange (*range)(const float* x, int64_t count);

  // y = table[x], for a table of 256 bytes. The second needs Isa::kAvx512Vbmi.
  LookUp look_up, look_up_by_permutes;
  void (*combine)(const Int8Combination& combination, const void* a, const void* b, uint8_t* y, int64_t count);
  // Along each dense row. `scratch` holds a row of floats, rounded up to whole vectors.
  void (*softmax)(const Int8Softmax& softmax, const uint8_t* x, uint8_t* y, int64_t rows, int64_t length,
                  float* scratch);
  // Of unsigned bytes. It wraps around.
  uint32_t (*sum)(const uint8_t* x, int64_t count);
};

}  // namespace ortolan
