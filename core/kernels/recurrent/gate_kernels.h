#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// The gates of one row of an LSTM or a GRU with the usual sigmoid and tanh, in one pass. `gates` holds their sums, one
// run of `size` after another, in the order that ONNX gives them.
struct GateKernels {
  // The gates are input, output, forget and candidate.
  void (*finish_lstm)(const float* gates, float* memory, float* hidden, int64_t size);

  // The gates are update, reset and candidate. If there is a `late_term`, the reset gate scales it, and it is then
  // added to the candidate.
  void (*finish_gru)(const float* gates, const float* late_term, float* hidden, int64_t size);
};

}  // namespace ortolan
