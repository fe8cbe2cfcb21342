#pragma once

// The algorithms behind Convolve, and the layouts of their weights.

#include <cstdint>
#include <optional>

#include "kernels/conv/convolution.h"

namespace ortolan {

// One call of Convolve, which has at least one output.
struct ConvolutionProblem {
  const float* x;
  int64_t batch;
  Window window;  // From WithoutOverflow.
  float* y;
  const Epilogue& epilogue;
  const Panels& next;
};

struct ConvolutionMethod {
  int64_t (*bytes)(const FilterLayout& layout);
  void (*pack)(const Context& context, const Filter& filter, const FilterLayout& layout, std::byte* to);
  void (*run)(const Context& context, const PackedFilter& filter, const ConvolutionProblem& problem);
  // Whether a part of an image gives the same bits alone as it does in the whole.
  bool works_in_strips = true;
};

const ConvolutionMethod& MethodOf(const FilterLayout& layout);

// The multiplications and additions of the definition, whatever the method does.
double OperationsOf(const ConvolutionStep& step, int64_t batch);

// For any filter: a matrix product for each group. Its left-hand side has a row for each output pixel, with all that
// the pixel's window covers. That matrix (im2col) is never written out: a table points to the channels of each tap in
// the image, or to zeros for padding. The weights are a matrix for each group, whose rows go by tap and then by
// channel.
//
//                  tap 0     tap 1     tap 2                       outputs
//     pixel 0    [ zeros   | &x[0]   | &x[1] ]       tap 0  [ inputs x outputs ]
//     pixel 1    [ &x[0]   | &x[1]   | &x[2] ]   x   tap 1  [ inputs x outputs ]
//     pixel 2    [ &x[1]   | &x[2]   | zeros ]       tap 2  [ inputs x outputs ]
extern const ConvolutionMethod kDirectConvolution;
MatrixLayout DirectMatrices(const Context& context, const Filter& filter, Isa isa, Precision precision);

// For depthwise filters, and others whose groups are narrower than a vector. Vectors run along the channels of all
// groups. The weights are floats as [tap, r, channel], where r is below the size of a group, and the weight at channel
// c is what input c gives to output c xor r.
extern const ConvolutionMethod kDepthwiseConvolution;
bool SuitsDepthwise(const Filter& filter, Isa isa);

// For dense 3 by 3 filters: 16 multiplications instead of 36 for a tile of 2 by 2 outputs, or 36 instead of 144 for one
// of 4 by 4. The weights are larger. They are, one after another:
//
//     16 or 36 matrices of [inputs, outputs]    the transformed filter, with a matrix for each point of a patch
//     one matrix of [9 * inputs, outputs]       the filter itself, for the outputs that are computed directly
//     `inputs` floats                           for each input channel, a multiple of its largest weight's magnitude
extern const ConvolutionMethod kWinogradConvolution;
// Nothing where it does not pay for images of the window's sizes, or where a program could tell it from the direct
// method.
std::optional<FilterLayout> ChooseWinograd(const Filter& filter, const Window& window, Isa isa,
                                           FilterPrecision precision);

}  // namespace ortolan
