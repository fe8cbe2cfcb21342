#pragma once

#include <cstdint>

#include "kernels/filter_gradient.h"
#include "kernels/index_range.h"

// What the algorithms for a filter's gradient share. It is a sum of terms, one for each pixel or tile, and is cut
// into blocks of channels. Where those are too few for the threads, the terms are cut into slabs too.
namespace ortolan {

struct FilterBlocking {
  int64_t outputs, inputs;  // The most channels of a block.
  int64_t terms, least_slab;
  double cycles_per_term;  // For a whole block.
};

struct FilterBlock {
  int64_t group;
  IndexRange outputs, inputs, terms;
  int thread;
  float* sums;  // Receives a row of [taps, inputs] for each output.
  int64_t stride;
};

// The cuts depend on the sizes alone.
void SumFilterBlocks(const Context& context, const FilterGradientProblem& problem, const FilterBlocking& blocking,
                     Isa isa, FunctionRef<void(const FilterBlock&)> sum);

// For dense 3 by 3 filters and a tamed window. Returns false where it does not pay, or has met a value that is not
// finite, which its transforms would spread.
bool DifferentiateFilterByWinograd(const Context& context, const FilterGradientProblem& problem, Isa isa);

}  // namespace ortolan
