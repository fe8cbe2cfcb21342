#include "passes/engine/deferred_results.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "graph/weight_loader.h"
#include "ops/common/sliced_weights.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/math/scalar_step.h"

namespace ortolan {
namespace {

constexpr int64_t kWholeInput = -1;

bool Reduces(const Node& node) { return node.op.starts_with("Reduce"); }

// As an adapter's is. A deeper one would be too costly to make again for each of its readers.
bool IsLowRankProduct(const Node& node) {
  constexpr int64_t kHighestRank = 256;
  return node.op == "MatMul" && node.In(0)->constant.rank() == 2 && node.In(1)->constant.rank() == 2 &&
         node.In(1)->constant.dim(0) <= kHighestRank;
}

// The axis of an input whose slices make those of the result on `axis`, or kWholeInput if each of those needs all of
// the input. Nothing if the node cannot work in such slices.
std::optional<int64_t> AxisOfInput(const Node& node, size_t input, int64_t axis, int64_t rank) {
  const Tensor& given = node.In(input)->constant;
  if (node.op == "Transpose") {
    const std::vector<int64_t> order = node.attributes.Ints("perm");
    return order.empty() ? rank - 1 - axis : NormalizeAxis(order[axis], rank);
  }
  if (IsListed(node.op, "DequantizeLinear QuantizeLinear")) {
    if (input == 0) return axis;
    if (given.size() == 1) return kWholeInput;
    const bool along = rank == 1 || axis == NormalizeAxis(node.attributes.Int("axis", 1), rank);
    if (node.attributes.Int("block_size", 0) == 0) return along ? 0 : kWholeInput;
    return along ? std::nullopt : std::optional(axis);
  }
  if (Reduces(node)) {
    const Tensor& weights = node.In(0)->constant;
    if (weights.rank() != rank || !HasSlicesAlong(weights, axis)) return std::nullopt;
    return input == 0 ? axis : kWholeInput;
  }
  // Its factors are small, so it takes the axis of the stored weights that it will be added to.
  if (IsLowRankProduct(node)) return axis == 0 ? std::optional(input == 0 ? 0 : kWholeInput) : std::nullopt;
  if (node.op != "Cast" && !ScalarStepOf(node)) return std::nullopt;
  const int64_t own = axis + given.rank() - rank;
  return own >= 0 && given.dim(own) > 1 ? own : kWholeInput;
}

// How the slices of a result are made from those of the inputs.
struct Slicing {
  int64_t axis;
  Shape input_axes;
  size_t spared_bytes = 0;  // Of the inputs that are then never in memory whole.
  int64_t stride = 0;       // The longest that any of those has on its axis.
};

std::optional<Slicing> SlicingAlong(const Node& node, int64_t axis, int64_t rank) {
  Slicing slicing = {axis};
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const std::optional<int64_t> own = node.In(input) != nullptr ? AxisOfInput(node, input, axis, rank) : kWholeInput;
    if (!own) return std::nullopt;
    slicing.input_axes.push_back(*own);
    if (*own != kWholeInput && HasSlicesAlong(node.In(input)->constant, *own)) {
      slicing.spared_bytes += node.In(input)->constant.bytes();
      slicing.stride = std::max(slicing.stride, node.In(input)->constant.stride(*own));
    }
  }
  return slicing;
}

// Of axes that spare as much and have enough slices, it takes the one that is stored outermost.
std::optional<Slicing> BestSlicing(const Node& node, const Shape& shape) {
  constexpr int64_t kEnoughSlices = 16;
  const auto merit = [&](const Slicing& each) {
    return std::tuple(each.spared_bytes, std::min(shape[each.axis], kEnoughSlices), each.stride);
  };
  std::optional<Slicing> best;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    std::optional<Slicing> slicing = shape[axis] > 1 ? SlicingAlong(node, axis, std::ssize(shape)) : std::nullopt;
    if (slicing && (!best || merit(*slicing) > merit(*best))) best = std::move(slicing);
  }
  return best;
}

// Where the result of a Slice or a Split begins in its input, unless it skips or reverses anything. The node is asked,
// with a stand-in that holds each element's index on one axis.
std::optional<Shape> StartsOfPart(const Context& context, Evaluation evaluation, size_t output) {
  const Shape whole = evaluation.constants[0].shape();
  Shape starts;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    Tensor indices(DataType::kInt64, {whole[axis]});
    std::iota(indices.data<int64_t>(), indices.data<int64_t>() + indices.size(), 0);
    Shape strides(whole.size(), 0);
    strides[axis] = 1;
    evaluation.constants[0] = indices.Strided(whole, strides);
    const Tensor part = evaluation.Result(context, output);
    const int64_t *start = part.data<int64_t>(), steps = part.shape()[axis] - 1;
    if (start[steps * part.strides()[axis]] != *start + steps) return std::nullopt;
    starts.push_back(*start);
  }
  return starts;
}

// Whether each of the parts of some weights had better read its own slices, of which it may use only a share.
bool IsWorthCropping(const Tensor& weights, const Shape& shape) {
  constexpr int64_t kMostReadsOfEach = 8, kLongestAxis = 1 << 18;
  const std::optional<int64_t> axis = SlicedAxis(weights);
  return axis && weights.size() / weights.dim(*axis) * shape[*axis] <= kMostReadsOfEach * ElementCount(shape) &&
         std::ranges::max(weights.shape()) <= kLongestAxis;
}

// The adjacent rows that a Gather picks, if they are there: one layer of a stack, or the first positions of a table.
std::optional<IndexRange> PickedRows(const Node& node) {
  if (node.op != "Gather" || node.attributes.Int("axis", 0) != 0) return std::nullopt;
  const Tensor &table = node.In(0)->constant, &given = node.In(1)->constant;
  if (SlicedAxis(table) != 0 || given.size() == 0 || given.size() > table.dim(0)) return std::nullopt;
  std::vector<int64_t> indices = ToIntegers(Dense(Context(), given).ViewAs({given.size()}));
  for (int64_t& index : indices) index += index < 0 ? table.dim(0) : 0;
  const int64_t first = indices.front();
  if (first < 0 || first > table.dim(0) - given.size()) return std::nullopt;
  const IndexRange rows = {first, first + given.size()};
  return std::ranges::equal(indices, std::views::iota(rows.begin, rows.end)) ? std::optional(rows) : std::nullopt;
}

// Models that are published without their weights have these in their place.
bool IsLargeFill(const Node& node) {
  if (node.op != "ConstantOfShape" || !node.Wants(0) || WeightLoader::Current() == nullptr) return false;
  const ValueInfo& info = node.outputs[0]->info;
  const std::optional<Shape> shape = info.shape ? ToShape(*info.shape) : std::nullopt;
  return shape && IsNumber(info.type) && ElementCount(*shape) * SizeOf(info.type) >= WeightLoader::kFewestDeferredBytes;
}

// It has slices as stored weights do, which are any runs of elements.
Tensor DeferredFill(DataType type, const Shape& shape, const Recipe& recipe, const Evaluation& evaluation) {
  const auto fill = [=](const Context& later, int64_t /*first*/, int64_t count) {
    Evaluation part = evaluation;
    part.constants[0] = Tensor::Scalar(count).ViewAs({1});
    return part.Result(later, 0);
  };
  const auto fill_all = [=](const Context& later) { return evaluation.Result(later, 0); };
  return WeightLoader::Current()->Defer(type, shape, recipe, fill_all, {ElementCount(shape), 1, fill});
}

}  // namespace

// Its shape rule has passed, which leaves what is wrong with integers or text: an index out of range, a divisor of 0.
bool MayDeferResults(const Node& node, const Evaluation& evaluation) {
  if (IsLargeFill(node)) return true;
  if (WeightLoader::Of(evaluation.constants) == nullptr) return false;
  const auto is_safe = [&](const Edge* edge) {
    if (edge == nullptr || IsFloat(edge->info.type) || node.record->traits.view) return true;
    if ((Reduces(node) || PickedRows(node)) && edge != node.In(0)) return true;
    return SizeOf(edge->info.type) == 1 && node.op != "Div" && node.op != "Mod";
  };
  const auto is_known = [](const Edge* edge) {
    if (edge == nullptr || edge->readers().empty()) return true;
    return IsNumber(edge->info.type) && edge->info.shape && ToShape(*edge->info.shape);
  };
  return node.fallback == nullptr && std::ranges::all_of(node.inputs, is_safe) &&
         std::ranges::all_of(node.outputs, is_known);
}

Tensor DeferredResult(const Context& context, const Node& node, const Evaluation& evaluation, size_t output) {
  const DataType type = node.outputs[output]->info.type;
  const Shape shape = *ToShape(*node.outputs[output]->info.shape);
  const Tensor& first = evaluation.constants.front();
  if (IsListed(node.op, "Flatten Identity Reshape Squeeze Unsqueeze")) return first.ViewAs(shape);
  if (ElementCount(shape) == 0) return {type, shape};
  if (node.op == "Concat") {
    std::vector<Tensor> parts = evaluation.constants;
    std::erase_if(parts, [](const Tensor& part) { return part.size() == 0; });
    return Concatenated(context, parts, NormalizeAxis(node.attributes.Int("axis"), std::ssize(shape)));
  }
  if (const std::optional<IndexRange> rows = PickedRows(node); rows && first.type() == type) {
    Shape starts(first.rank(), 0), picked = first.shape();
    starts[0] = rows->begin;
    picked[0] = rows->size();
    return Cropped(context, first, starts, picked).ViewAs(shape);
  }
  if (IsListed(node.op, "Slice Split") && IsWorthCropping(first, shape)) {
    if (const auto starts = StartsOfPart(context, evaluation, output)) return Cropped(context, first, *starts, shape);
  }

  const Recipe recipe = {Format("fold {} {}{}", output, type, shape), &node, evaluation.constants};
  if (IsLargeFill(node)) return DeferredFill(type, shape, recipe, evaluation);
  if (const std::optional<Slicing> slicing = BestSlicing(node, shape)) {
    const auto make = [=, axes = slicing->input_axes](const Context& later, int64_t begin, int64_t count) {
      Evaluation part = evaluation;
      for (size_t input = 0; input < axes.size(); ++input) {
        if (axes[input] != kWholeInput)
          part.constants[input] = ReadAlong(later, part.constants[input], axes[input], begin, count);
      }
      return part.Result(later, output);
    };
    return RearrangedInSlices(context, type, shape, slicing->axis, recipe, make);
  }
  const auto make = [=, reduces = Reduces(node)](const Context& later) {
    Evaluation all = evaluation;
    // The weights that a norm or a range is taken of are packed later, and should not stay in memory until then.
    Tensor& weights = all.constants.front();
    if (const auto axis = reduces ? SlicedAxis(weights) : std::nullopt)
      weights = ReadSlices(weights, *axis, 0, weights.dim(*axis));
    const Tensor result = Dense(later, all.Result(later, output));
    Require(result.type() == type && result.shape() == shape, "{} gives {}, but {}{} was inferred", all.label, result,
            type, shape);
    // A slice should not keep the rest of its source in memory.
    return result.bytes() == result.buffer().capacity() ? result : result.Clone();
  };
  return Rearranged(context, type, shape, recipe, make);
}

}  // namespace ortolan
