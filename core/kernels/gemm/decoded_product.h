#pragma once

// Products with weights in a code that no micro-kernel reads. Each task decodes one block of a panel at a time, into
// the cache, so the matrix never exists as floats.

#include "kernels/gemm/panels.h"

namespace ortolan {

struct CodedMatrix {
  int64_t depth, columns;
  // Whether a line, the run of weights that is decoded at once, is a column. Otherwise it is a row.
  bool by_columns;
  // Writes a part of one line.
  FunctionRef<void(int64_t line, IndexRange part, float* to)> decode;
};

// c = a b, with dense rows.
void Gemm(const Context& context, const MatrixView& a, const CodedMatrix& b, float* c, Isa isa = ActiveIsa());

}  // namespace ortolan
