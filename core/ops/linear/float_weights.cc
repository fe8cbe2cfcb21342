#include "ops/linear/float_weights.h"

#include "kernels/gemm/packed_matrix.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/common/weights.h"
#include "ops/linear/matmul.h"

namespace ortolan {
namespace {

// Some formats pack two rows together.
constexpr int64_t kRowMultiple = 2;

Tensor WithMatrixAxis(const Tensor& weights) {
  return weights.rank() == 3 ? weights : weights.ViewAs({1, weights.dim(0), weights.dim(1)});
}

Tensor AllocateStack(const Context& context, const Tensor& stack, Storage storage) {
  const MatrixLayout layout(stack.dim(1), stack.dim(2), storage, ActiveIsa(), stack.dim(0));
  Tensor packed = AllocatePacked(context, layout);
  PackPadding(layout, PackedData<MatrixLayout>(packed));
  return packed;
}

// Returns whether the format holds the floats exactly.
bool PackFloatPiece(const WeightPiece& piece, const Tensor& floats, Tensor& packed) {
  const MatrixLayout layout = AsPacked<MatrixLayout>(packed).layout;
  bool exact = true;
  for (int64_t matrix = 0; matrix < floats.dim(0); ++matrix) {
    const BlockOrigin origin = {piece.Along(0).begin + matrix, piece.Along(1).begin, piece.Along(2).begin};
    exact &= PackBlock(piece.context, FirstMatrix(floats.Sliced(0, matrix, 1)), origin, layout,
                       PackedData<MatrixLayout>(packed));
  }
  return exact;
}

// The format is the one that suits the first piece, so that the weights are read only once. In the rare case that it
// would round a later piece, packing starts again in the next format.
Tensor PackInBestFormat(const Context& context, const Tensor& stack, Precision precision) {
  const bool keeps_type =
      IsHalfFloat(stack.type()) && precision == Precision::kFloat32 && stack.size() >= kFewestNarrowWeights;
  const bool checks = !keeps_type && precision == Precision::kFloat32;
  std::optional<Storage> storage;
  if (keeps_type) storage = stack.type() == DataType::kFloat16 ? Storage::kFloat16 : Storage::kBfloat16;

  Tensor packed;
  const std::vector<WeightPiece> pieces = PiecesOf(context, stack, {1, kRowMultiple, 1});
  for (auto piece = pieces.begin(); piece != pieces.end();) {
    const Tensor floats =
        Converted(piece->context, WithoutSubnormals(context, piece->Read(), stack), DataType::kFloat32);
    if (!storage) {
      const std::span values(floats.data<float>(), static_cast<size_t>(floats.size()));
      storage = ChooseStorage(floats.size(), stack.dim(1), stack.dim(2), precision, ActiveIsa(),
                              [&](Storage narrow) { return AreExactIn(context, narrow, values, ActiveIsa()); });
    }
    if (!packed) packed = AllocateStack(context, stack, *storage);
    if (PackFloatPiece(*piece++, floats, packed) || !checks) continue;
    storage = storage == Storage::kBfloat16 ? Storage::kFloat16 : Storage::kFloat32;
    packed = {};
    piece = pieces.begin();
  }
  return packed;
}

}  // namespace

Tensor PackFloatWeights(const Context& context, const Tensor& weights, Precision precision) {
  const Tensor stack = WithMatrixAxis(weights);
  return MadeOnce({Format("floats at precision {}", static_cast<int>(precision)), nullptr, {stack}},
                  [&] { return PackInBestFormat(context, stack, precision); });
}

Tensor PackFloat32(const Context& context, const Tensor& weights) {
  const Tensor stack = WithMatrixAxis(weights);
  Tensor packed = AllocateStack(context, stack, Storage::kFloat32);
  for (const WeightPiece& piece : PiecesOf(context, stack, {1, kRowMultiple, 1}))
    PackFloatPiece(piece, piece.Read(), packed);
  return packed;
}

}  // namespace ortolan
