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
// A piece that is more than the model divided by this is cut on a second axis, although that costs a copy.
constexpr uint64_t kFewestPieces = 16;
// Pieces that start at a multiple of this cut no panel.
constexpr int64_t kPreferredMultiple = 64;

// Weights without gaps, as a matrix with a row for each index on `axis` and on those that are stored outside it.
Tensor RowsThrough(const Tensor& weights, const Shape& order, int64_t axis) {
  const Tensor stored = weights.Permuted(order);
  const int64_t rows = stored.SizeOfAxes(0, std::ranges::find(order, axis) - order.begin() + 1);
  return stored.ViewAs({rows, weights.size() / rows});
}

bool HasRowsThrough(const Tensor& weights, int64_t axis) {
  return SlicedAxis(weights) && SlicedAxis(RowsThrough(weights, *weights.DenseOrder(), axis)) == 0;
}

// A part of this shape, which has all indices on the axes that are stored inside `axis`. It begins in row `first`.
Tensor ReadRows(const Context& context, const Tensor& weights, int64_t axis, int64_t first, const Shape& shape) {
  const Shape order = *weights.DenseOrder();
  const Tensor part(weights.type(), shape, order, context.memory());
  const Tensor from = RowsThrough(weights, order, axis), to = RowsThrough(part, order, axis);
  for (int64_t row = 0; row < to.dim(0); row += shape[axis], first += weights.dim(axis)) {
    Copy(context, ReadSlices(from, 0, first, shape[axis]), to.Sliced(0, row, shape[axis]));
  }
  return part;
}

std::vector<IndexRange> RangesOf(int64_t size, int64_t length) {
  std::vector<IndexRange> ranges;
  for (int64_t first = 0; first < size; first += length) ranges.push_back({first, std::min(size, first + length)});
  return ranges;
}

}  // namespace

IndexRange WeightPiece::Along(int64_t axis) const {
  if (inner && axis == inner->axis) return inner->range;
  return axis == outer.axis ? outer.range : IndexRange{0, weights.dim(axis)};
}

Tensor WeightPiece::Read() const {
  const Tensor values = ReadFrom(weights);
  return values.DenseOrder() ? values : Dense(context, values);
}

Tensor WeightPiece::ReadFrom(const Tensor& tensor) const {
  const IndexRange slices = outer.range;
  if (!inner || InnerAxis(tensor, outer.axis) != inner->axis) {
    const Tensor values = ReadSlices(tensor, outer.axis, slices.begin, slices.size());
    return inner ? values.Sliced(inner->axis, inner->range.begin, inner->range.size()) : values;
  }
  Shape shape = tensor.shape();
  shape[outer.axis] = slices.size();
  shape[inner->axis] = inner->range.size();
  return ReadRows(context, tensor, inner->axis, slices.begin * tensor.dim(inner->axis) + inner->range.begin, shape);
}

bool HasSlicesAlong(const Tensor& weights, int64_t axis) {
  constexpr int64_t kMostRuns = 64;
  if (SlicedAxis(weights) == axis) return true;
  return weights.dim(axis) > 1 && weights.size() <= kMostRuns * weights.dim(axis) * weights.stride(axis) &&
         HasRowsThrough(weights, axis);
}

Tensor ReadAlong(const Context& context, const Tensor& weights, int64_t axis, int64_t first, int64_t count) {
  if (SlicedAxis(weights) == axis || !HasSlicesAlong(weights, axis)) return ReadSlices(weights, axis, first, count);
  Shape shape = weights.shape();
  shape[axis] = count;
  return ReadRows(context, weights, axis, first, shape);
}

std::optional<int64_t> InnerAxis(const Tensor& weights, int64_t outer) {
  if (SlicedAxis(weights) != outer) return std::nullopt;
  const Shape order = *weights.DenseOrder();
  const auto is_long = [&](int64_t axis) { return weights.dim(axis) > 1; };
  const auto* first = std::find_if(order.begin(), order.end(), is_long);
  const auto* inner = std::find_if(first + 1, order.end(), is_long);
  if (*first != outer || inner == order.end() || !HasRowsThrough(weights, *inner)) return std::nullopt;
  return *inner;
}

int64_t PieceLength(const WeightLoader& loader, int64_t size, uint64_t bytes) {
  const uint64_t each = std::clamp(2 * loader.stored_bytes() / kMostPieces, kSmallPieceBytes, kLargePieceBytes);
  const int64_t length = CeilDivide(size, static_cast<int64_t>(std::clamp<uint64_t>(bytes / each, 1, kMostPieces)));
  return length > kPreferredMultiple && length < size ? length / kPreferredMultiple * kPreferredMultiple : length;
}

std::vector<WeightPiece> PiecesOf(const Context& context, const Tensor& weights, const Shape& multiples) {
  const std::optional<int64_t> axis = SlicedAxis(weights);
  if (!axis) return {{context, weights, {0, {0, weights.dim(0)}}}};
  const WeightLoader& loader = *WeightLoader::Of({&weights, 1});
  // Weights in 16 bits are packed by way of float32.
  const uint64_t widened = IsHalfFloat(weights.type()) ? uint64_t{2} * weights.bytes() : 0;
  const uint64_t bytes = std::max(widened, WeightLoader::LargestSource({&weights, 1}));
  const int64_t size = weights.dim(*axis), fewest = std::min(size, multiples[*axis]);
  const int64_t length = RoundUp(PieceLength(loader, size, bytes), fewest);
  const bool is_much = bytes / size * length > loader.stored_bytes() / kFewestPieces;
  const int64_t inner = is_much ? InnerAxis(weights, *axis).value_or(*axis) : *axis;
  const int64_t rows = inner != *axis ? weights.dim(inner) : 1;
  const int64_t step = RoundUp(CeilDivide(PieceLength(loader, size * rows, bytes), fewest), multiples[inner]);
  std::vector<WeightPiece> pieces;
  for (const IndexRange slices : RangesOf(size, step < rows ? fewest : length)) {
    for (const IndexRange part : RangesOf(rows, step)) {
      WeightPiece& piece = pieces.emplace_back(WeightPiece{loader.temporary(), weights, {*axis, slices}});
      if (step < rows) piece.inner = {inner, part};
    }
  }
  return pieces;
}

}  // namespace ortolan
