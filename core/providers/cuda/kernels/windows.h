#pragma once

// Kernels that slide a window over images. They read any layout, and write channels last.

#include "kernels/conv/window.h"
#include "kernels/elementwise/scalar_op.h"
#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

struct Images {
  DataType type;
  const void* data;
  int64_t channels;
  int64_t image_stride, channel_stride, strides[Window::kAxes];
  Window window;
  bool packed;  // Along the channels of a group.
};

// Writes a row [groups, taps, channels of a group] for each of some output pixels, numbered through the batch.
struct UnfoldProblem {
  Images x;
  void* rows;
  int64_t groups, first_pixel, pixels;
};

// Each output channel reads one input channel.
struct SlideProblem {
  enum Kind : uint8_t { kConvolve, kMax, kAverage, kAverageWithPadding };

  Images x;
  Kind kind;
  void* y;
  int64_t pixels;
  // The rest is for kConvolve.
  int64_t outputs_per_channel = 1;
  const void* weights = nullptr;  // [taps, output channels]
  const void* bias = nullptr;
  ScalarFunction activation;
};

// The reverse of unfolding: each row [groups, taps, channels of a group] is a window on y, whose taps are added up.
struct FoldProblem {
  DataType type;
  const float* rows;
  const void* bias;  // May be null.
  void* y;
  int64_t pixels, groups, channels;  // Of y.
  Window window;                     // Its inputs are the pixels of y, and its outputs the rows.
};

cudaError_t Launch(const FoldProblem& problem, cudaStream_t stream);
cudaError_t Launch(const UnfoldProblem& problem, cudaStream_t stream);
cudaError_t Launch(const SlideProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
