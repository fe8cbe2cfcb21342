#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// One token's update of the state of one head of linear attention, which is a dense matrix [rows, columns]:
//
//   state  = diag(decay) state
//   delta  = rate (value - key^T state)      or, without a rate, the value itself
//   state += key delta^T
//   output = scale query^T state             for each query
struct LinearAttentionStep {
  float* state;
  int64_t rows, columns;
  const float *decay, *key;  // [rows]
  const float* value;        // [columns]
  const float* rate;         // One number, or null.
  float* delta;              // [columns]
  const float* queries;      // [query_count, rows]
  float* outputs;            // [query_count, columns]
  int64_t query_count;       // At least 1.
  float scale;
};

struct LinearAttentionKernels {
  // Runs on the calling thread.
  void (*advance)(const LinearAttentionStep& step);
};

}  // namespace ortolan
