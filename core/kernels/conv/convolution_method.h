#pragma once

#include <cstdint>
#include <memory>

#include "base/cpu/cpu.h"
#include "base/threads/context.h"
#include "kernels/conv/convolution.h"
#include "kernels/conv/window.h"

namespace ortolan {

// Weights as a model has them: dense [groups, outputs, inputs, taps].
struct Filter {
  const float* weights;
  int64_t groups;
  int64_t outputs, inputs;  // Channels of one group.
  int64_t taps;
};

// One call of Convolve, which has at least one output.
struct ConvolutionProblem {
  const float* x;
  int64_t batch;
  Window window;  // From WithoutOverflow.
  float* y;
  const Epilogue& epilogue;
  const Panels* next = nullptr;  // Weights that are likely to be read soon.
};

// An algorithm, with weights in the form that it needs.
class ConvolutionMethod {
 public:
  ConvolutionMethod() = default;
  ConvolutionMethod(const ConvolutionMethod&) = delete;
  ConvolutionMethod& operator=(const ConvolutionMethod&) = delete;
  virtual ~ConvolutionMethod() = default;

  virtual void Run(const Context& context, const ConvolutionProblem& problem) const = 0;

  // For the profiler.
  virtual const char* Name() const = 0;
  virtual int64_t WeightBytes() const = 0;

  // Its weights, if they are many enough to be worth fetching ahead.
  virtual const Panels* panels() const { return nullptr; }

  // Whether any part of an image gives the same bits alone as it does in the whole.
  virtual bool WorksInStrips() const { return true; }
};

// What the definition asks for, whatever the method.
double OperationsOf(const ConvolutionStep& step, int64_t batch);

// For any filter: a matrix product for each group, which reads the windows where they lie in the image.
std::unique_ptr<ConvolutionMethod> PackDirect(const Context& context, const Filter& filter, Isa isa,
                                              Storage storage = Storage::kFloat32);

// For dense 3 by 3 filters, with a half or a quarter of the multiplications but larger weights. Null where that does
// not pay for images of the size that `window` foretells, or where the weights would let a program notice it.
std::unique_ptr<ConvolutionMethod> PackWinograd(const Context& context, const Filter& filter, const Window& window,
                                                Isa isa, FilterPrecision precision);

// For depthwise filters, and others whose groups are narrower than a vector. Null for the rest.
std::unique_ptr<ConvolutionMethod> PackDepthwise(const Filter& filter, Isa isa);

}  // namespace ortolan
