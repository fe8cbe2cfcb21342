#pragma once

// Convolutions of floats. Images are dense and channels-last: [batch, depth, height, width, channels].

#include <cstdint>
#include <span>

#include "kernels/conv/filter.h"
#include "kernels/conv/window.h"
#include "kernels/gemm/gemm.h"

namespace ortolan {

struct FilterPrecision {
  Precision precision = Precision::kFloat32;
  bool narrow = false;  // Whether the model has the weights in 16 bits, and so wants them to take little memory.
  bool plain = false;   // Whether to rule out Winograd's method, whose sums of whole numbers are not exact.
};

// Which method computes a convolution, and how its weights are packed: see convolution_method.h.
struct FilterLayout {
  enum Method : uint64_t { kDirect, kDepthwise, kWinograd2, kWinograd4, kLineWinograd, kPlanar };

  // The axis that kLineWinograd transforms. An image with fewer than `shortest` outputs along it is computed directly.
  struct Line {
    int64_t axis, kernel, stride, shortest;
  };

  int64_t bytes() const;
  const char* name() const;  // Of the method, for the profiler.
  bool takes_channels_first() const { return method == kPlanar; }
  int64_t input_channels() const { return groups * inputs; }
  int64_t output_channels() const { return groups * outputs; }
  int64_t size() const { return groups * outputs * inputs * taps; }  // Of the model's weights.

  Method method;
  int64_t groups, outputs, inputs, taps;  // As in Filter.
  MatrixLayout matrices;                  // The bytes start with these, if the method has any.
  Line line = {};
};

using PackedFilter = Packed<FilterLayout>;

// Reads the weights. The filter can be used for any window with this kernel, stride and dilation. The window's sizes
// are a hint of the images to come, and are 0 where they are not known.
FilterLayout ChooseLayout(const Context& context, const Filter& filter, const Window& window, Isa isa = ActiveIsa(),
                          FilterPrecision precision = {});
void Pack(const Context& context, const Filter& filter, const FilterLayout& layout, std::byte* to);

// Without data where the weights are too few to be worth prefetching.
Panels PanelsOf(const PackedFilter& filter);

// `y` must not overlap `x`. The start of the weights `next` is prefetched.
void Convolve(const Context& context, const float* x, int64_t batch, const Window& window, const PackedFilter& filter,
              float* y, const Epilogue& epilogue = {}, const Panels& next = {});

struct ConvolutionStep {
  Window window;
  const PackedFilter* filter;
  Epilogue epilogue;
  Panels next;
  bool channels_first = false;  // Whether the input is, which the filter must take. Only for a first step.
};

// Gives the same bits as convolving `x` with each step in turn, of which there is at least one. An image between two
// steps that would not fit the cache is made and used a few lines at a time, and is never stored whole.
void ConvolveChain(const Context& context, const float* x, int64_t batch, std::span<const ConvolutionStep> steps,
                   float* y);

}  // namespace ortolan
