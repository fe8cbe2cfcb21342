#include "ops/common/weight_pieces.h"

#include <algorithm>

#include "ops/common/tensors.h"

namespace ortolan {
namespace {

// A piece may be in memory in several forms at once, which together must stay under a tenth of the packed weights.
constexpr int64_t kMostPieces = 64;
// This much is worth dividing among threads, and is still in their caches when it is packed.
constexpr size_t kFewestPieceBytes = size_t{1} << 20;
// Pieces that start at a multiple of this cut no panel.
constexpr int64_t kPreferredMultiple = 64;

// The stored rows of all matrices, which lie along `axis`.
Tensor RowsOfStack(const Tensor& stack, int64_t axis) {
  return stack.Permuted(Shape{0, axis, 3 - axis}).ViewAs({stack.dim(0) * stack.dim(axis), stack.dim(3 - axis)});
}

void AppendPieces(const Tensor& weights, int64_t axis, int64_t length, std::optional<int64_t> matrix,
                  std::vector<WeightPiece>& pieces) {
  const Context& temporary = WeightLoader::Of({&weights, 1})->temporary();
  for (int64_t first = 0, size = weights.dim(axis); first < size; first += length) {
    pieces.push_back({temporary, weights, axis, {first, std::min(size, first + length)}, matrix});
  }
}

int64_t LengthFor(const Tensor& weights, int64_t size) {
  return PieceLength(size, WeightLoader::LargestSource({&weights, 1}));
}

}  // namespace

IndexRange WeightPiece::Along(int64_t other) const {
  if (other == 0 && matrix) return {*matrix, *matrix + 1};
  return other == axis ? range : IndexRange{0, weights.dim(other)};
}

Tensor WeightPiece::Read() const {
  if (matrix) {
    const Tensor rows = ReadSlices(RowsOfStack(weights, axis), 0, *matrix * weights.dim(axis) + range.begin, range.size());
    return Dense(context, rows).ViewAs({1, rows.dim(0), rows.dim(1)}).Permuted(Shape{0, axis, 3 - axis});
  }
  const Tensor values = ReadSlices(weights, axis, range.begin, range.size());
  return values.DenseOrder() ? values : Dense(context, values);
}

int64_t PieceLength(int64_t size, uint64_t bytes) {
  const int64_t length = CeilDivide(size, std::clamp<int64_t>(bytes / kFewestPieceBytes, 1, kMostPieces));
  return length > kPreferredMultiple ? RoundUp(length, kPreferredMultiple) : length;
}

std::vector<WeightPiece> PiecesOf(const Context& context, const Tensor& weights, const Shape& multiples) {
  const std::optional<int64_t> axis = SlicedAxis(weights);
  if (!axis) return {{context, weights, 0, {0, weights.dim(0)}}};
  std::vector<WeightPiece> pieces;
  AppendPieces(weights, *axis, RoundUp(LengthFor(weights, weights.dim(*axis)), multiples[*axis]), {}, pieces);
  return pieces;
}

std::vector<WeightPiece> PiecesOfStack(const Context& context, const Tensor& stack, const Shape& multiples) {
  const int64_t axis = stack.stride(1) > stack.stride(2) ? 1 : 2, rows = stack.dim(axis);
  const int64_t length = RoundUp(LengthFor(stack, stack.dim(0) * rows), multiples[axis]);
  if (SlicedAxis(stack) != 0 || length >= rows || SlicedAxis(RowsOfStack(stack, axis)) != 0) return PiecesOf(context, stack, multiples);
  std::vector<WeightPiece> pieces;
  for (int64_t matrix = 0; matrix < stack.dim(0); ++matrix) AppendPieces(stack, axis, length, matrix, pieces);
  return pieces;
}

}  // namespace ortolan
