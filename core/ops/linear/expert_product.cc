#include "ops/linear/expert_product.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "base/threads/pacer.h"
#include "ops/common/tensors.h"
#include "ops/math/combine.h"
#include "ops/math/elementwise.h"
#include "ops/nn/images.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

struct RowChoice {
  int64_t expert, row;

  auto operator<=>(const RowChoice&) const = default;
};

// Where a row starts, in elements, when the leading axes are counted as one.
int64_t RowOffset(const Tensor& rows, int64_t row) {
  int64_t offset = 0;
  for (int64_t axis = rows.rank() - 1; axis-- > 0; row /= rows.shape()[axis]) {
    offset += row % rows.shape()[axis] * rows.strides()[axis];
  }
  return offset;
}

}  // namespace

void ExpertProduct::Infer(Shapes& io, const Dim& experts, const Dim& depth, const Dim& columns) const {
  io.Out(0).type = Floats(io.Type(kRows));
  Integers(io.Type(kChoices));
  Dims rows = standard ? io.Shape(kRows, 2) : io.Shape(kRows);
  Require(!rows.empty() && MayEqual(rows.back(), depth), "cannot multiply {} by weights of {} rows", io.In(kRows),
          depth);
  rows.pop_back();
  if (standard) {
    Require(MayEqual(rows[0], io.Shape(kChoices, 2)[0]), "needs group indices for each row of {}, got {}", io.In(kRows),
            io.In(kChoices));
    rows.push_back(1);
  }
  Dims shape = Broadcast(rows, io.Shape(kChoices));
  const Dim count = Product(shape);
  shape.push_back(columns);
  io.Out(0).shape = std::move(shape);
  RequireShape(io, kBias, "the bias", {experts, columns});
  if (io.Has(kBias)) CommonFloatType(io, kBias, kBias);
  Require(!io.Has(kNeeded) || MayEqual(Product(io.Shape(kNeeded)), count), "needs a flag for each of {} rows", count);
}

void ExpertProduct::Run(Call& call, int64_t experts, Multiply multiply) const {
  const Context& context = call.context();
  Tensor y = call.Out(0);
  Shape shape(y.shape().begin(), y.shape().end() - 1);
  const int64_t count = ElementCount(shape), depth = call.In(kRows).dim(-1), columns = y.dim(-1);
  const Tensor choices = Dense(context, Converted(context, call.In(kChoices), DataType::kInt64).BroadcastTo(shape));
  const Tensor needed = call.Has(kNeeded) ? Converted(context, call.In(kNeeded), DataType::kBool) : Tensor();

  const Scratch<RowChoice> scratch(context, count);
  RowChoice* const sorted = scratch.data();
  int64_t taken = 0;
  for (int64_t row = 0; row < count; ++row) {
    const int64_t choice = choices.data<int64_t>()[row], expert = choice < 0 && !standard ? choice + experts : choice;
    Require(expert >= 0 && expert < experts, "{} {} is outside 0..{}", standard ? "group" : "expert", choice,
            experts - 1);
    if (!needed || needed.raw()[row] != std::byte{0}) sorted[taken++] = {expert, row};
  }
  if (taken < count) Zero(context, y);
  if (taken == 0) return;
  Pacer pacer(context);
  std::sort(sorted, sorted + taken, pacer.Paced(std::less()));
  std::vector<RowGroup> groups;
  for (int64_t place = 0; place < taken; ++place) {
    const int64_t expert = sorted[place].expert;
    if (groups.empty() || groups.back().matrix != expert) groups.push_back({expert, {place, place}});
    ++groups.back().rows.end;
  }

  Tensor x = call.In(kRows).stride(-1) == 1 ? call.In(kRows) : Dense(context, call.In(kRows));
  shape.push_back(depth);
  x = (standard ? WithNewAxis(x, 1) : x).BroadcastTo(shape);
  const DataType stored = x.type(), computed = ComputedAs(stored);
  const auto stored_size = static_cast<int64_t>(SizeOf(stored)), size = static_cast<int64_t>(SizeOf(computed));
  Tensor a = call.Temporary(computed, {taken, depth}), c = call.Temporary(computed, {taken, columns});
  context.ParallelFor(taken, 20 + static_cast<double>(depth) / 4, [&](Chunk chunk) {
    for (int64_t place = chunk.begin; place < chunk.end; ++place) {
      Convert(stored, x.raw() + RowOffset(x, sorted[place].row) * stored_size, computed, a.raw() + place * depth * size,
              depth);
    }
  });
  multiply(groups, a, c);
  for (size_t index = 0; call.Has(kBias) && index < groups.size(); ++index) {
    const auto& [expert, rows] = groups[index];
    Tensor sums = c.Sliced(0, rows.begin, rows.size());
    CombineInto(context, ScalarOp::kAdd, sums, call.In(kBias).Sliced(0, expert, 1), sums);
  }
  context.ParallelFor(taken, 20 + static_cast<double>(columns) / 4, [&](Chunk chunk) {
    for (int64_t place = chunk.begin; place < chunk.end; ++place) {
      Convert(computed, c.raw() + place * columns * size, stored, y.raw() + sorted[place].row * columns * stored_size,
              columns);
    }
  });
}

}  // namespace ortolan
