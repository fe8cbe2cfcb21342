#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/cpu/cpu.h"
#include "base/threads/context.h"
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/storage.h"

namespace ortolan {

// Strides count elements, and may be anything.
struct MatrixView {
  const float* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride = 1;
};

class Panels;

// A right-hand side, rearranged once for many products. It owns its memory, and copies share it.
class PackedMatrix {
 public:
  // For Storage::kFloat16, the values must be exact. The other forms round them.
  PackedMatrix(const Context& context, const MatrixView& b, Isa isa = ActiveIsa(), Storage storage = Storage::kFloat32);

  // From dense rows of values that are of the form kFloat16 or kBfloat16 already.
  PackedMatrix(const Context& context, const uint16_t* halves, int64_t rows, int64_t columns, Isa isa, Storage storage);

  int64_t rows() const;
  int64_t columns() const;
  const Panels& panels() const { return *panels_; }

 private:
  std::shared_ptr<const Panels> panels_;
};

// c = epilogue(a b), where the rows of c are `c_stride` apart. Any size may be 0. If the caller knows the `next`
// matrix that it will multiply by, the start of that is fetched while this product ends.
void Gemm(const Context& context, const MatrixView& a, const PackedMatrix& b, float* c, int64_t c_stride,
          const Epilogue& epilogue = {}, const Panels* next = nullptr);

// Where each product of a batch finds its operands, in elements from `a.data`, `b.data` and `c`.
struct BatchOffsets {
  int64_t a = 0, b = 0, c = 0;
};

// The same for operands that arrive at run time, and for many products of one size. A residual is offset as c is.
void Gemm(const Context& context, const MatrixView& a, const MatrixView& b, float* c, int64_t c_stride,
          std::span<const BatchOffsets> batch, const Epilogue& epilogue = {}, Isa isa = ActiveIsa());

}  // namespace ortolan
