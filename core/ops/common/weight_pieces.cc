#include "ops/common/weight_pieces.h"

#include <algorithm>

#include "ops/common/tensors.h"

namespace ortolan {
namespace {

// A piece may be in memory in several forms at once, which together must stay under a tenth of the packed weights.
constexpr uint64_t kMostPieces = 64;
// A piece of the larger size is worth dividing among threads, and is still in their caches when it is packed. Only a
// small model needs smaller ones.
constexpr uint64_t kSmallPieceBytes = 128 << 10, kLargePieceBytes = 1 << 20;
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
  // Weights in 16 bits are packed by way of float32.
  const uint64_t widened = IsHalfFloat(weights.type()) ? uint64_t{2} * weights.bytes() : 0;
  return PieceLength(*WeightLoader::Of({&weights, 1}), size, std::max(widened, WeightLoader::LargestSource({&weights, 1})));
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

int64_t PieceLength(const WeightLoader& loader, int64_t size, uint64_t bytes) {
  const uint64_t each = std::clamp(2 * loader.stored_bytes() / kMostPieces, kSmallPieceBytes, kLargePieceBytes);
  const int64_t length = CeilDivide(size, static_cast<int64_t>(std::clamp<uint64_t>(bytes / each, 1, kMostPieces)));
  return length > kPreferredMultiple && length < size ? length / kPreferredMultiple * kPreferredMultiple : length;
}

std::vector<WeightPiece> PiecesOf(const Context& context, const Tensor& weights, const Shape& multiples) {
  const std::optional<int64_t> axis = SlicedAxis(weights);
  if (!axis) return {{context, weights, 0, {0, weights.dim(0)}}};
  std::vector<WeightPiece> pieces;
  AppendPieces(weights, *axis, RoundUp(LengthFor(weights, weights.dim(*axis)), multiples[*axis]), {}, pieces);
  return pieces;
}

std::vector<WeightPiece> PiecesOfStack(const Context& context, const Tensor& stack, const Shape& multiples) {
  if (SlicedAxis(stack) != 0) return PiecesOf(context, stack, multiples);
  const int64_t axis = stack.stride(1) > stack.stride(2) ? 1 : 2, rows = stack.dim(axis);
  const int64_t length = RoundUp(LengthFor(stack, stack.dim(0) * rows), multiples[axis]);
  if (length >= rows || SlicedAxis(RowsOfStack(stack, axis)) != 0) return PiecesOf(context, stack, multiples);
  std::vector<WeightPiece> pieces;
  for (int64_t matrix = 0; matrix < stack.dim(0); ++matrix) AppendPieces(stack, axis, length, matrix, pieces);
  return pieces;
}

}  // namespace ortolan
