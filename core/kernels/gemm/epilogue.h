#pragma once

#include <cstdint>

#include "base/cpu/cpu.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

class EpilogueChain;

// What a product or a convolution makes of each sum: chain(activation(scale sum + bias + residual), operand).
//
// A micro-kernel applies the scale, the bias, the residual and a kClip activation while the sums are in registers. It
// ignores the rest, which its caller applies with FinishEpilogue once a block is complete.
struct Epilogue {
  float scale = 1;
  const float* bias = nullptr;      // One for each column, or null.
  const float* residual = nullptr;  // Laid out as the result is, and possibly the same memory; or null.
  ScalarFunction activation;
  const EpilogueChain* chain = nullptr;
  const float* operand = nullptr;  // Laid out as the result is, in other memory; or null.
  int64_t first_column = 0;        // Where the chain's constants start.

  // The epilogue of the results that start `offset` elements into the output, in column `column`.
  Epilogue At(int64_t offset, int64_t column) const {
    const auto moved = [](const float* data, int64_t by) { return data != nullptr ? data + by : nullptr; };
    return {scale, moved(bias, column),    moved(residual, offset), activation,
            chain, moved(operand, offset), first_column + column};
  }
};

// Any elementwise work on a result, on constants for each column, and on one more tensor. It is an interface so that a
// build which makes no chains links none of their loops.
class EpilogueChain {
 public:
  virtual ~EpilogueChain() = default;

  // Whether it needs Epilogue::operand.
  virtual bool reads_operand() const = 0;
  // Takes what FinishEpilogue does.
  virtual void Apply(const Epilogue& epilogue, float* y, int64_t rows, int64_t columns, int64_t stride,
                     Isa isa) const = 0;
};

// Applies what the micro-kernel left out, to a block of results that is still in the cache. The epilogue must have been
// moved to `y` with At.
void FinishEpilogue(const Epilogue& epilogue, float* y, int64_t rows, int64_t columns, int64_t stride, Isa isa);

}  // namespace ortolan
