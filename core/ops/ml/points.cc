#include "ops/ml/points.h"

#include <algorithm>

#include "kernels/gemm/distances.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"

namespace ortolan {

Tensor Points::Pack(const Context& context, const Tensor& points) {
  const int64_t count = points.dim(0);
  Tensor transposed(points.type(), {points.dim(1), RoundUp(count, DistanceKernels::kColumnMultiple)}, context.memory());
  Zero(context, transposed.Sliced(1, count, transposed.dim(1) - count));
  for (const WeightPiece& piece : PiecesOf(context, points, {1, points.dim(1)})) {
    const IndexRange own = piece.Along(0);
    Copy(context, piece.Read().Permuted(Shape{1, 0}), transposed.Sliced(1, own.begin, own.size()));
  }
  return transposed;
}

void Points::SquaredDistances(const Context& context, const Tensor& x, void* y) const {
  constexpr int64_t kRowsInBand = 16;
  const int64_t rows = x.dim(0), depth = x.dim(1);
  const double cycles = kRowsInBand * (0.1 * static_cast<double>(transposed_.size()) + static_cast<double>(count_));
  context.ParallelFor(CeilDivide(rows, kRowsInBand), cycles, [&](Chunk chunk) {
    const int64_t first = chunk.begin * kRowsInBand, height = std::min(chunk.end * kRowsInBand, rows) - first;
    const auto measure = [&]<class Real>(void (*kernel)(const DistanceProblem<Real>&)) {
      kernel({x.data<Real>() + first * depth, transposed_.data<Real>(), static_cast<Real*>(y) + first * count_, height,
              depth, count_});
    };
    const auto& kernels = Kernels<DistanceKernels>();
    x.type() == DataType::kFloat32 ? measure(kernels.of_floats) : measure(kernels.of_doubles);
  });
}

}  // namespace ortolan
