#include <algorithm>
#include <cmath>

#include "base/threads/pacer.h"
#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// Gauss-Jordan elimination with partial pivoting, which turns the rows [A | I] into [I | inverse of A].
// A singular matrix gives infinities or NaN.
void Invert(const Context& context, double* rows, int64_t size) {
  Pacer pacer(context);
  const int64_t width = 2 * size;
  for (int64_t k = 0; k < size; ++k) {
    pacer.Spend(size * width);
    double* own = rows + k * width;
    double* pivot = own;
    for (int64_t row = k + 1; row < size; ++row) {
      if (std::abs(rows[row * width + k]) > std::abs(pivot[k])) pivot = rows + row * width;
    }
    if (pivot != own) std::swap_ranges(own + k, own + width, pivot + k);
    const double divisor = own[k];
    for (int64_t column = k; column < width; ++column) own[column] /= divisor;
    for (int64_t row = 0; row < size; ++row) {
      if (row == k) continue;
      double* __restrict other = rows + row * width;
      const double factor = other[k];
      for (int64_t column = k; column < width; ++column) other[column] -= factor * own[column];
    }
  }
}

struct Inverse {
  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Floats(io.Type(0));
    const Dims& shape = io.Shape(0);
    Require(shape.size() >= 2 && MayEqual(shape.back(), shape[shape.size() - 2]), "needs square matrices, got {}",
            io.In(0));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor& x = call.In(0);
    Tensor y = call.Out(0);
    const int64_t size = x.dim(-1), area = size * size, count = x.size() / area;
    const size_t row_bytes = size * SizeOf(x.type());
    const Scratch<double> scratch(context, 2 * area, count == 1 ? 1 : context.threads());
    context.ParallelFor(count, static_cast<double>(area) * static_cast<double>(size) + 50, [&](Chunk chunk) {
      double* rows = scratch.data(chunk.thread);
      for (int64_t matrix = chunk.begin; matrix < chunk.end; ++matrix) {
        std::fill_n(rows, 2 * area, 0);
        for (int64_t row = 0; row < size; ++row) {
          Convert(x.type(), x.raw() + (matrix * size + row) * row_bytes, DataType::kFloat64, rows + row * 2 * size,
                  size);
          rows[row * 2 * size + size + row] = 1;
        }
        Invert(context, rows, size);
        for (int64_t row = 0; row < size; ++row) {
          Convert(DataType::kFloat64, rows + row * 2 * size + size, y.type(),
                  y.raw() + (matrix * size + row) * row_bytes, size);
        }
      }
    });
  }
};

}  // namespace

Operators InverseOps() {
  static constexpr Operator kOperators[] = {Define<Inverse>("com.microsoft:Inverse")};
  return kOperators;
}

}  // namespace ortolan
