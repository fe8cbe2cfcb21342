#pragma once

// The other way to keep int16 sums exact (see int8_outliers.h), and the faster one where most inputs are
// small. A sum of four products is at most the norm of its inputs times that of its positive or its negative weights.
// So the weights stay whole, and only a step whose inputs are too large for the heaviest column, a hazard, is done
// again.

#include <cstdint>
#include <vector>

#include "base/function_ref.h"
#include "base/threads/context.h"
#include "kernels/conv/int8_filter.h"

namespace ortolan {

// For each word of a column: the largest squared norm of inputs with which no column can overflow in that half of
// its step.
std::vector<int32_t> SafeNorms(const Context& context, const Int8Filter& filter);

// The hazards of one input, for a filter that has safe norms.
class SaturationMap {
 public:
  // describe(number, starts) gives a band's inputs, and may keep the starts of its rows in `starts`.
  SaturationMap(const Context& context, const Int8Filter& filter, int64_t bands, int64_t band_rows,
                FunctionRef<Int8Panel(int64_t number, int64_t* starts)> describe);

  void Multiply(int64_t band, const Int8Panel& panel) const;

 private:
  const Int8Filter& filter_;
  int64_t band_marks_;
  Scratch<uint64_t> marks_;
  Scratch<int64_t> counts_;
};

}  // namespace ortolan
