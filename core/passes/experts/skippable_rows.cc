#include "passes/experts/skippable_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "graph/weight_loader.h"
#include "ops/common/conversions.h"
#include "ops/math/scalar_step.h"
#include "ops/quantize/block_format.h"
#include "passes/engine/pattern.h"
#include "passes/experts/labelled_product.h"
#include "passes/rows/row_wise.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// The limit on the Euclidean norm of an input. A gated MLP squares it and multiplies that by three sums of weights,
// which leaves room for sums of up to 10^7 each.
constexpr float kLargestInput = 0x1p24F;
// This leaves a margin for rounding below the largest float32.
constexpr double kLargestInnerValue = 1e37;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// Limits that keep a rule's time constant. An expert has about ten nodes.
constexpr size_t kMostNodesOfExpert = 64;
constexpr int kMostRearrangements = 8;

// Of a float constant. Infinite if it holds NaN.
double ScanMagnitudes(const Context& context, const Tensor& constant) {
  constexpr int64_t kRun = 1024;
  float run[kRun];
  int32_t largest = 0;  // Magnitudes compare as their bits do, with NaN above infinity.
  for (int64_t first = 0; first < constant.size(); first += kRun) {
    context.CheckStop();
    const int64_t count = std::min(kRun, constant.size() - first);
    Convert(constant.type(), constant.raw() + first * SizeOf(constant.type()), DataType::kFloat32, run, count);
    for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::bit_cast<int32_t>(run[i]) & INT32_MAX);
  }
  const auto magnitude = std::bit_cast<float>(largest);
  return std::isnan(magnitude) ? kUnbounded : magnitude;
}

double LargestMagnitude(const Context& context, const Tensor& constant) {
  return Measured({"largest magnitude", nullptr, {constant}}, [&] { return ScanMagnitudes(context, constant); });
}

// One of the nodes that IsProductWithWeights accepts. The last axis of its result is that of the columns.
class WeightedProduct {
 public:
  static std::optional<WeightedProduct> Of(const Node& node) {
    if (!node.Wants(0)) return std::nullopt;
    const ValueInfo& result = node.outputs.front()->info;
    if (result.type != DataType::kFloat32 || !result.shape || result.shape->empty()) return std::nullopt;
    if (node.op == "com.microsoft:MatMulNBits") return OfLowBits(node);
    const std::optional<AxisLabels> labels = node.op == "MatMul" || node.op == "Einsum" ? LabelsOf(node) : std::nullopt;
    for (size_t side = 0; labels && side < 2; ++side) {
      const Tensor& weights = StoredWeights(node.In(side))->constant;
      if (!weights || weights.rank() < 2 || weights.rank() > 3 || weights.size() == 0) continue;
      const std::optional<RowProduct> product = RowProduct::Of(node, *labels, side, labels->output.back());
      if (product) return WeightedProduct(node, node.In(1 - side), node.In(side), product, labels->inputs[side]);
    }
    return std::nullopt;
  }

  Edge* x() const { return x_; }
  bool HasBias() const { return node_->In(BlockFormat::kBias) != nullptr; }

  // Whether each row of x gives just one row of the result, in the same order.
  bool KeepsRows() const {
    if (!product_) return true;
    const Dims &from = *x_->info.shape, &to = *node_->outputs.front()->info.shape;
    const Labels &labels = product_->x, &rows = product_->rows;
    return labels.size() == rows.size() + 1 && std::equal(rows.begin(), rows.end(), labels.begin()) &&
           std::equal(from.begin(), from.end() - 1, to.begin());
  }

  // The largest magnitude of a result, given that of x.
  double Bound(const Context& context, double of_x) const {
    const auto largest = [&](Edge* edge) { return LargestMagnitude(context, StoredWeights(edge)->constant); };
    if (product_) {
      const int64_t depth = StoredWeights(weights_)->constant.dim(AxisOf(labels_, product_->depth));
      return of_x * static_cast<double>(depth) * largest(weights_);
    }
    const BlockFormat format(node_->attributes);
    return of_x * static_cast<double>(format.depth << format.bits) * largest(node_->In(BlockFormat::kScales)) +
           (HasBias() ? largest(node_->In(BlockFormat::kBias)) : 0);
  }

  Wire Skipping(Wire x, Wire needed) const {
    if (!product_) return SkippingLowBits(x, needed);
    Patch& patch = x.patch();
    const Wire weights = patch.Use(StoredWeights(weights_));
    const int64_t depth = product_->depth, column = product_->column;
    const bool transposed = AxisOf(labels_, column) < AxisOf(labels_, depth);
    // A lone matrix becomes a stack of one, under a label that nothing else has.
    const auto* other = std::ranges::find_if(labels_, [&](int64_t label) { return label != depth && label != column; });
    const int64_t expert = other != labels_.end() ? *other : kLabelCount;
    Shape experts(other != labels_.end() ? weights.constant()->dim(AxisOf(labels_, expert)) : 1, 0);
    std::iota(experts.begin(), experts.end(), 0);
    const Wire stack = Relabelled(weights, labels_, {expert, transposed ? column : depth, transposed ? depth : column});
    return product_->AsExpertMatMul(x, stack, transposed, Relabelled(patch.Ints(experts), {expert}, product_->rows),
                                    needed);
  }

 private:
  WeightedProduct(const Node& node, Edge* x, Edge* weights, std::optional<RowProduct> product, Labels labels)
      : node_(&node), x_(x), weights_(weights), product_(std::move(product)), labels_(std::move(labels)) {}

  static std::optional<WeightedProduct> OfLowBits(const Node& node) {
    using enum BlockFormat::Input;
    const BlockFormat format(node.attributes);
    for (const size_t input : {kCodes, kScales, kZeros, kBias}) {
      if (node.In(input) != nullptr && (!node.In(input)->constant || node.In(input)->constant.size() == 0))
        return std::nullopt;
    }
    if (node.In(kGroups) != nullptr || (node.In(kZeros) != nullptr && IsFloat(node.In(kZeros)->info.type)) ||
        format.depth % format.block != 0) {
      return std::nullopt;
    }
    return WeightedProduct(node, node.In(kX), node.In(kCodes), std::nullopt, {});
  }

  Wire SkippingLowBits(Wire x, Wire needed) const {
    using enum BlockFormat::Input;
    Patch& patch = x.patch();
    const BlockFormat format(node_->attributes);
    const auto stacked = [&](size_t input) {
      if (node_->In(input) == nullptr) return Wire();
      const Tensor& constant = node_->In(input)->constant;
      return patch.Constant(constant.ViewAs(
          input == kBias ? Shape{1, format.columns} : Shape{1, format.columns, constant.size() / format.columns}));
    };
    return patch.Op("ortolan:LowBitExpertMatMul",
                    {x, stacked(kCodes), patch.Int(0), stacked(kBias), needed, stacked(kScales), stacked(kZeros)},
                    {{"bits", format.bits},
                     {"block_size", format.block},
                     {"rounds_inputs", node_->attributes.Int("accuracy_level", 0) == 4}});
  }

  const Node* node_;
  Edge *x_, *weights_;
  std::optional<RowProduct> product_;  // Nothing for MatMulNBits.
  Labels labels_;                      // Of the weights.
};

// Whether a node only divides each row into parts, or gives its rows other leading axes.
bool MovesWithinRows(const Node& node) {
  const std::optional<RowWise> row_wise = node.record->traits.view ? RowWiseOf(node) : std::nullopt;
  if (!row_wise || node.In(0)->info.shape->empty()) return false;
  const Dims& from = *node.In(0)->info.shape;
  if (row_wise->kind == RowWise::kReshapes) return node.outputs.front()->info.shape->back() == from.back();
  return row_wise->mixed == Shape{std::ssize(from) - 1};
}

// The nodes that serve only to compute one value, and that compute each row of it from the same row of their inputs.
// Rows are counted as if all axes but the last were one.
class RowwiseNodes {
 public:
  RowwiseNodes(Patch& patch, const Context& context, Edge& result) : patch_(patch), context_(context), result_(result) {
    CountReader(result);
  }

  Wire Skipping(Wire wanted) {
    if (std::ranges::none_of(nodes_, [](const Node* node) { return IsProductWithWeights(*node); })) return {};
    std::ranges::reverse(nodes_);
    for (const Node* node : nodes_) {
      const double bound = BoundOfResults(*node);
      if (!(bound < kLargestInnerValue)) {
        patch_.Decline("an expert that was not chosen might not give finite results");
        return {};
      }
      for (const Edge* output : node->outputs) bounds_[output] = bound;
    }
    Wire needed = patch_.Op("Cast", {wanted}, {{"to", DataType::kBool}});
    if (sum_of_squares_) {
      const Wire limit = patch_.Constant(Tensor::Scalar(kLargestInput * kLargestInput));
      needed = patch_.Op("Or", {needed, patch_.Op("Not", {patch_.Op("LessOrEqual", {sum_of_squares_, limit})})});
    }
    for (Node* node : nodes_) Copy(*node, needed);
    return copies_.at(&result_);
  }

 private:
  // A node joins once all its readers have, so they are listed in reverse topological order.
  void CountReader(Edge& edge) {
    ++inner_readers_[&edge];
    Node* node = edge.producer();
    const auto is_inner = [&](const Edge* output) {
      return output == nullptr || inner_readers_[output] == output->readers().size();
    };
    if (node == nullptr || edge.info.type != DataType::kFloat32 || node->fallback != nullptr ||
        nodes_.size() == kMostNodesOfExpert || !std::ranges::all_of(node->outputs, is_inner)) {
      return;
    }
    if (const std::optional<WeightedProduct> product = WeightedProduct::Of(*node)) {
      nodes_.push_back(node);
      if (product->KeepsRows()) CountReader(*product->x());
    } else if (IsBoundedElementwise(*node) && edge.info.shape) {
      nodes_.push_back(node);
      for (Edge* input : node->inputs) {
        if (input != nullptr && input->info.shape == edge.info.shape) CountReader(*input);
      }
    } else if (node->In(0) != nullptr && MovesWithinRows(*node)) {
      nodes_.push_back(node);
      CountReader(*node->In(0));
    }
  }

  // A value from outside is assumed to be small, and is added to those that are checked in each run.
  double BoundOfValue(Edge* edge) {
    if (bounds_.contains(edge)) return bounds_.at(edge);
    if (const Tensor& constant = StoredWeights(edge)->constant) return LargestMagnitude(context_, constant);
    const Wire squares = patch_.Op("ReduceSumSquare", {patch_.Use(edge)}, {{"keepdims", 0}});
    sum_of_squares_ = sum_of_squares_ ? sum_of_squares_ + squares : squares;
    return bounds_[edge] = kLargestInput;
  }

  double BoundOfResults(const Node& node) {
    if (const std::optional<WeightedProduct> product = WeightedProduct::Of(node)) {
      return product->Bound(context_, BoundOfValue(product->x()));
    }
    if (!IsBoundedElementwise(node)) return BoundOfValue(node.In(0));
    if (IsDivisionByConstant(node)) return BoundOfValue(node.In(0)) / std::abs(*ScalarOf(node.In(1)));
    if (node.op == "ortolan:Gate") {
      const Attributes& attributes = node.attributes;
      const ScalarFunction activation = {static_cast<ScalarOp>(attributes.Int("activation")), attributes.Float("alpha"),
                                         attributes.Float("beta")};
      return BoundOf(activation, BoundOfValue(node.In(0)), 0).value_or(kUnbounded) * BoundOfValue(node.In(1));
    }
    const auto [function, operands] = *ScalarStepOf(node);
    const double a = BoundOfValue(node.In(operands[0]));
    return *BoundOf(function, a, OperandCount(function.op) > 1 ? BoundOfValue(node.In(operands[1])) : 0);
  }

  void Copy(Node& node, Wire needed) {
    patch_.Absorb(node);
    const auto copy_of = [&](Edge* edge) { return copies_.contains(edge) ? copies_.at(edge) : patch_.Use(edge); };
    if (const std::optional<WeightedProduct> product = WeightedProduct::Of(node)) {
      copies_[node.outputs.front()] = product->Skipping(copy_of(product->x()), needed);
      return;
    }
    Wires inputs;
    for (Edge* input : node.inputs) inputs.push_back(copy_of(input));
    const Wires outputs = patch_.Op(node.op, inputs, node.attributes, node.outputs.size());
    for (size_t output = 0; output < outputs.size(); ++output) {
      if (node.outputs[output] != nullptr) copies_[node.outputs[output]] = outputs[output];
    }
  }

  Patch& patch_;
  const Context& context_;
  const Edge& result_;
  std::vector<Node*> nodes_;
  std::unordered_map<const Edge*, size_t> inner_readers_;
  std::unordered_map<const Edge*, double> bounds_;
  std::unordered_map<const Edge*, Wire> copies_;
  Wire sum_of_squares_;  // Of all values from outside that are not constants.
};

// Follows the nodes that stack and transpose the experts' results, and rearranges `needed` in the opposite way.
Wire ThroughRearrangements(Patch& patch, const Context& context, Edge& y, Wire needed, int64_t features, int depth) {
  Node* node = y.producer();
  if (node == nullptr || y.readers().size() != 1 || !y.info.shape || depth == kMostRearrangements) return {};
  const int64_t rank = std::ssize(*y.info.shape);
  const auto further = [&](size_t input, Wire inner_needed, int64_t inner_features) {
    return ThroughRearrangements(patch, context, *node->In(input), inner_needed, inner_features, depth + 1);
  };
  Labels own(rank, 0), inner;
  std::iota(own.begin(), own.end(), 0);
  if (node->op == "Transpose" && node->attributes.Has("perm")) {
    const Shape order = NormalizeAxes(node->attributes.Ints("perm"), rank);
    for (const int64_t axis : own) inner.push_back(AxisOf(order, axis));
  } else if (node->op == "Unsqueeze" && node->In(1)->constant) {
    const Shape added = NormalizeAxes(ToIntegers(node->In(1)->constant), rank);
    for (const int64_t axis : own) {
      if (AxisOf(added, axis) < 0) inner.push_back(axis);
    }
  }
  if (AxisOf(inner, features) >= 0) {
    const Wire value = further(0, Relabelled(needed, own, inner), AxisOf(inner, features));
    if (!value) return {};
    patch.Absorb(*node);
    return Relabelled(value, inner, own);
  }
  if (node->op != "Concat") return features == rank - 1 ? RowwiseNodes(patch, context, y).Skipping(needed) : Wire();

  const int64_t axis = NormalizeAxis(node->attributes.Int("axis"), rank);
  Wires parts;
  bool gains = false;
  for (int64_t start = 0; parts.size() < node->InputCount();) {
    Edge* part = node->In(parts.size());
    // The rows of all parts must provably be those of the whole.
    Dims expected = *y.info.shape;
    if (axis == features || part == nullptr || !part->info.shape || part->info.shape->size() != expected.size())
      return {};
    expected[axis] = (*part->info.shape)[axis];
    if (!expected[axis].known() || expected != *part->info.shape) return {};
    const int64_t end = start + expected[axis].value();
    const Wire slice = patch.Op("Slice", {needed, patch.Ints({start}), patch.Ints({end}), patch.Ints({axis})});
    const Wire value = further(parts.size(), slice, features);
    gains |= static_cast<bool>(value);
    parts.push_back(value ? value : patch.Use(part));
    start = end;
  }
  if (!gains) return {};
  patch.Absorb(*node);
  return patch.Op("Concat", parts, node->attributes);
}

}  // namespace

bool IsProductWithWeights(const Node& node) { return WeightedProduct::Of(node).has_value(); }

Edge* RowsOfProduct(const Node& node) {
  const std::optional<WeightedProduct> product = WeightedProduct::Of(node);
  return product && product->KeepsRows() ? product->x() : nullptr;
}

Wire SkippingZeroRows(Patch& patch, const Context& context, const Node& node, Wire needed) {
  const std::optional<WeightedProduct> product = WeightedProduct::Of(node);
  if (!product || product->HasBias() || !std::isfinite(product->Bound(context, 1))) return {};
  return product->Skipping(patch.Use(product->x()), needed);
}

Wire ComputedWhereNeeded(Patch& patch, const Context& context, Edge& y, Wire needed, int64_t features) {
  return ThroughRearrangements(patch, context, y, needed, features, 0);
}

}  // namespace ortolan
