#include <algorithm>
#include <cmath>

#include "base/threads/pacer.h"
#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// By elimination with partial pivoting, which overwrites the matrix.
double Determinant(const Context& context, double* matrix, int64_t size) {
  Pacer pacer(context);
  double product = 1;
  for (int64_t k = 0; k < size; ++k) {
    pacer.Spend((size - k) * (size - k));
    double* top = matrix + k * size;
    double* pivot = top;
    for (int64_t row = k + 1; row < size; ++row) {
      const double candidate = matrix[row * size + k];
      if (std::abs(candidate) > std::abs(pivot[k]) || std::isnan(candidate)) pivot = matrix + row * size;
    }
    if (pivot[k] == 0) return 0;
    product *= pivot == top ? pivot[k] : -pivot[k];
    if (pivot != top) std::swap_ranges(top + k, top + size, pivot + k);
    for (int64_t row = k + 1; row < size; ++row) {
      double* __restrict below = matrix + row * size;
      const double factor = below[k] / top[k];
      for (int64_t column = k + 1; column < size; ++column) below[column] -= factor * top[column];
    }
  }
  return product;
}

struct Det {
  void Infer(Shapes& io) const {
    io.Out(0).type = Floats(io.Type(0));
    const Dims& shape = io.Shape(0);
    Require(shape.size() >= 2 && MayEqual(shape.back(), shape[shape.size() - 2]), "needs square matrices, got {}",
            io.In(0));
    io.Out(0).shape = Dims(shape.begin(), shape.end() - 2);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor& x = call.In(0);
    Tensor y = call.Out(0);
    const int64_t size = x.dim(-1), area = size * size;
    const Scratch<double> matrices(context, area, y.size() == 1 ? 1 : context.threads());
    context.ParallelFor(y.size(), static_cast<double>(area) * static_cast<double>(size) / 4 + 50, [&](Chunk chunk) {
      double* matrix = matrices.data(chunk.thread);
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        Convert(x.type(), x.raw() + i * area * SizeOf(x.type()), DataType::kFloat64, matrix, area);
        const double determinant = Determinant(context, matrix, size);
        Convert(DataType::kFloat64, &determinant, y.type(), y.raw() + i * SizeOf(y.type()), 1);
      }
    });
  }
};

}  // namespace

Operators DeterminantOps() {
  static constexpr Operator kOperators[] = {Define<Det>("Det")};
  return kOperators;
}

}  // namespace ortolan
