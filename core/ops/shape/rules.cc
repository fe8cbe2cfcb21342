#include "ops/shape/rules.h"

#include <numeric>

#include "ops/common/tensors.h"

namespace ortolan {

Dims UnknownSizes(size_t rank) {
  Require(rank <= kMaxRank, "a tensor of rank {} exceeds the limit of {}", rank, kMaxRank);
  Dims sizes;
  while (sizes.size() < rank) sizes.push_back(Dim::UnknownSize());
  return sizes;
}

Dims AxisList(Shapes& io, size_t input) {
  Require(MayBeAtLeast(Shapes::kMaxContents, Product(io.Shape(input))), "input {} is too long for a list of axes: {}",
          input, io.In(input));
  return io.Contents(input);
}

Dims SizeList(Shapes& io, size_t input) {
  Dims sizes = AxisList(io, input);
  for (const Dim& size : sizes) Require(MayBeAtLeast(size, 0), "the sizes {} cannot be negative", sizes);
  return sizes;
}

std::optional<Shape> AxesOrFirst(Shapes& io, size_t input, size_t count, int64_t rank) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  if (io.Has(input)) {
    std::optional<Shape> given = ToShape(AxisList(io, input));
    if (!given) return std::nullopt;
    axes = *std::move(given);
  }
  return NormalizeAxes(axes, rank);
}

std::optional<Dims> ConcatenatedShape(const Shapes& io, int64_t axis) {
  // A part that is provably not empty decides the other sizes. If there is none, they may come from any part, so only
  // the sizes that all candidates share are known.
  std::optional<Dims> decided, common;
  Dim total;
  bool all_ranked = true;
  for (size_t input = 0; input < io.InputCount(); ++input) {
    if (!io.In(input).shape) {
      all_ranked = false;
      total = total + Dim::UnknownSize();
      continue;
    }
    const Dims& part = io.Shape(input);
    if (!common) common = part;
    const auto along = static_cast<size_t>(NormalizeAxis(axis, std::ssize(*common)));
    Require(part.size() == common->size(), "cannot join the shapes {} and {} along axis {}", *common, part, axis);
    total = total + part[along];
    if (part[along] == 0) continue;
    if (MayEqual(part[along], 0)) {
      for (size_t i = 0; i < part.size(); ++i) {
        if ((*common)[i] != part[i]) (*common)[i] = Dim::UnknownSize();
      }
      continue;
    }
    if (!decided) decided = part;
    for (size_t i = 0; i < part.size(); ++i) {
      Require(i == along || MayEqual((*decided)[i], part[i]), "cannot join the shapes {} and {} along axis {}",
              *decided, part, axis);
      if (!(*decided)[i].known()) (*decided)[i] = part[i];
    }
  }
  if (!common) return std::nullopt;
  Dims shape = decided.value_or(all_ranked ? *common : UnknownSizes(common->size()));
  shape[NormalizeAxis(axis, std::ssize(shape))] = std::move(total);
  return shape;
}

void RequireIndices(const Shapes& io, size_t input) {
  const DataType type = io.In(input).type;
  Require(type == DataType::kUnknown || IsInteger(type), "needs integers as input {}, got {}", input, io.In(input));
}

std::optional<Shape> FollowedShape(Shapes& io, size_t output) {
  const ValueInfo& info = io.Out(output);
  if (!info.shape || !(IsInteger(info.type) || info.type == DataType::kBool)) return std::nullopt;
  std::optional<Shape> shape = ToShape(*info.shape);
  return shape && ElementCount(*shape) <= Shapes::kMaxContents ? shape : std::nullopt;
}

void PropagateUnchanged(Shapes& io) {
  if (io.HasContents(0) && FollowedShape(io, 0)) io.SetContents(0, io.Contents(0));
}

void PropagateView(Shapes& io, size_t output, FunctionRef<Tensor(const Tensor&)> view) {
  if (!io.HasContents(0) || !FollowedShape(io, output)) return;
  const std::optional<Shape> shape = ToShape(io.Shape(0));
  if (!shape) return;
  Tensor places(DataType::kInt64, *shape);
  std::iota(places.data<int64_t>(), places.data<int64_t>() + places.size(), 0);
  const Tensor picked = Dense(Context(), view(places));
  const Dims all = io.Contents(0);
  Dims contents;
  for (const int64_t place : picked.values<int64_t>()) contents.push_back(all[place]);
  io.SetContents(output, std::move(contents));
}

}  // namespace ortolan
