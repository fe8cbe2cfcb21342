#pragma once

#include <algorithm>
#include <cstdint>

#include "base/integer.h"
#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// Elements that lie as a dense [outer, length, inner], for work along the middle axis.
struct Lines {
  // Lines that lie side by side: element i of line j is at `first` + i inner + j.
  struct Bundle {
    int64_t first, width;
    int64_t number;  // Of the first line, among all.
  };

  static constexpr int64_t kWidth = 512;  // Of a bundle, at most, unless the caller says otherwise.

  int64_t outer, length, inner;

  template <class Body>
  void ForEachBundle(const Context& context, double cycles_per_element, Body body, int64_t widest = kWidth) const {
    const int64_t bundles = CeilDivide(inner, widest), width = CeilDivide(inner, bundles);
    context.ParallelFor(outer * bundles, cycles_per_element * static_cast<double>(length * width), [&](Chunk chunk) {
      for (int64_t item = chunk.begin, slice = item / bundles, column = item % bundles * width; item < chunk.end;
           ++item) {
        body(Bundle{slice * length * inner + column, std::min(width, inner - column), slice * inner + column});
        if ((column += width) >= inner) column = 0, ++slice;
      }
    });
  }
};

// The order of axes that has one of them first, or last, and the others as they are.
Shape OrderWithFirst(int64_t axis, int64_t rank);
Shape OrderWithLast(int64_t axis, int64_t rank);

// The type in which to compare elements: that of ComputedAs, widened if need be to hold an index along the axis.
DataType ComparedAs(const Tensor& x, int64_t axis);

}  // namespace ortolan
