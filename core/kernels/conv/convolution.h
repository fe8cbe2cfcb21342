#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "kernels/conv/window.h"
#include "kernels/gemm/gemm.h"

namespace ortolan {

class ConvolutionMethod;

struct FilterPrecision {
  Precision precision = Precision::kFloat32;
  bool narrow = false;  // Whether the model has the weights in 16 bits, and so wants them to take little memory.
  bool plain = false;   // Whether only methods that multiply and add as the definition does will do.
};

// Weights, rearranged for the algorithm that suits them. It owns its memory, and copies share it.
class PackedFilter {
 public:
  // `weights` is dense [output_channels, input_channels / groups, depth, height, width]. Of `window`, the kernel,
  // stride and dilation are binding; its sizes are a hint of what is to come, and 0 where nothing is known.
  PackedFilter(const Context& context, const float* weights, int64_t output_channels, int64_t input_channels,
               int64_t groups, const Window& window, Isa isa = ActiveIsa(), FilterPrecision precision = {});

  int64_t input_channels() const { return input_channels_; }
  int64_t output_channels() const { return output_channels_; }
  int64_t size() const { return size_; }  // Of the weights that it was given.
  const ConvolutionMethod& method() const { return *method_; }
  // Null unless they are worth fetching ahead.
  const Panels* panels() const;

 private:
  int64_t input_channels_, output_channels_, size_;
  std::shared_ptr<const ConvolutionMethod> method_;
};

// Images are dense and channels-last: [batch, depth, height, width, channels]. `y` must not overlap `x`. As it
// ends, it starts to fetch the weights `next`.
void Convolve(const Context& context, const float* x, int64_t batch, const Window& window, const PackedFilter& filter,
              float* y, const Epilogue& epilogue = {}, const Panels* next = nullptr);

struct ConvolutionStep {
  Window window;
  const PackedFilter* filter;
  Epilogue epilogue;
  const Panels* next = nullptr;
};

// Gives the very result of convolving `x` with each step in turn, of which there is at least one. Images in between
// that would not fit the cache are made and used a few lines at a time, and never exist whole.
void ConvolveChain(const Context& context, const float* x, int64_t batch, std::span<const ConvolutionStep> steps,
                   float* y);

}  // namespace ortolan
