#pragma once

#include <cstdint>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// Transforms of signals that lie in float32 or float64 views [outer, inner, samples, parts], with any strides. A signal
// is real if it has one part, and complex if it has two.
struct FourierProblem {
  Tensor x;  // It is cut or padded with zeros to `length`.
  Tensor y;  // It takes the first results, and with one part only their real parts.
  int64_t length;
  bool inverse = false;
  bool half_spectrum = false;  // `x` is the first half of the spectrum of a real signal.
  Tensor window;               // Dense factors for the samples, or no tensor.
};

// Takes time in proportion to n log n at every length.
void Fourier(const Context& context, FourierProblem problem);

}  // namespace ortolan
