#include "providers/cpu/loops/formula.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ops/math/scalar_step.h"
#include "ops/ml/feature_lists.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

bool IsFloatOrBoolean(const Edge* edge) {
  return edge == nullptr || edge->info.type == DataType::kFloat32 || edge->info.type == DataType::kBool;
}

// A loop converts its inputs as it reads them.
bool IsCastOfNumbers(const Node& node) {
  return node.op == "Cast" && IsNumber(node.In(0)->info.type) && node.outputs[0]->info.type == DataType::kFloat32;
}

// Whether the size of an axis of the node's first input is known at load. If so, its shape rule has checked it for
// good.
bool KnowsAxis(const Node& node, int64_t axis) {
  const std::optional<Dims>& shape = node.In(0)->info.shape;
  if (node.In(0)->info.type != DataType::kFloat32 || !shape || std::ssize(*shape) < 2) return false;
  return (*shape)[NormalizeAxis(axis, std::ssize(*shape))].known();
}

bool IsFixedBatchNorm(const Node& node) {
  return node.op == "BatchNormalization" && !node.attributes.Flag("training_mode") && KnowsAxis(node, 1) &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(), [](const Edge* edge) { return !!edge->constant; });
}

// A value for each feature, or a single one for all.
Tensor ByFeature(const Tensor& values) { return values.size() > 1 ? values : values.ViewAs({}); }

// The mean, the factor and the bias of a batch norm, each as [channels, 1, ...].
std::array<Tensor, 3> BatchNormConstants(const Node& node) {
  std::vector<double> factors = ToDoubles(node.In(1)->constant);
  const std::vector<double> variances = ToDoubles(node.In(4)->constant);
  const double epsilon = node.attributes.Float("epsilon", 1e-5F);
  for (size_t i = 0; i < factors.size(); ++i) factors[i] /= std::sqrt(variances[i] + epsilon);
  Shape shape(node.In(0)->info.shape->size() - 1, 1);
  shape[0] = std::ssize(factors);
  const auto by_channel = [&](const std::vector<double>& values) {
    return Tensor::Vector(std::vector<float>(values.begin(), values.end())).ViewAs(shape);
  };
  return {by_channel(ToDoubles(node.In(3)->constant)), by_channel(factors),
          by_channel(ToDoubles(node.In(2)->constant))};
}

}  // namespace

bool IsPlainNodeOf(const Provider& cpu, const Node& node) {
  return node.provider == &cpu && !node.record->traits.dynamic && node.fallback == nullptr &&
         node.outputs.size() == 1 && node.outputs[0] != nullptr && node.outputs[0]->info.shape;
}

bool IsElementwise(const Node& node) {
  if (IsCastOfNumbers(node)) return true;
  if (!std::ranges::all_of(node.inputs, IsFloatOrBoolean) || !IsFloatOrBoolean(node.outputs[0])) return false;
  if (node.As<Scaler>() != nullptr) return KnowsAxis(node, -1);
  if (const auto* imputer = node.As<Imputer>()) {
    // Only in a matrix do several values go with the last axis.
    const int64_t values = imputer->floats.type() == DataType::kFloat32 ? imputer->floats.size() : 0;
    return KnowsAxis(node, -1) && (values == 1 || (values > 1 && node.In(0)->info.shape->size() == 2));
  }
  return IsFixedBatchNorm(node) || ScalarStepOf(node);
}

Term Spell(const Node& node, ExpressionBuilder& builder, FunctionRef<Term(Edge*)> value,
           FunctionRef<Term(const Tensor&)> constant) {
  using enum ScalarOp;
  if (const std::optional<ScalarStep> step = ScalarStepOf(node)) {
    std::array<Term, 3> terms{};
    for (int i = 0; i < OperandCount(step->function.op); ++i) terms[i] = value(node.In(step->operands[i]));
    return builder.Apply(step->function, terms[0], terms[1], terms[2]);
  }
  const Term x = value(node.In(0));
  if (IsCastOfNumbers(node)) return builder.Apply({kIdentity}, x);
  const auto with = [&](ScalarOp op, Term a, const Tensor& b) { return builder.Apply({op}, a, constant(b)); };
  if (const auto* scaler = node.As<Scaler>()) {
    const Term centered = with(kSubtract, x, ByFeature(scaler->offsets));
    return with(kMultiply, centered, ByFeature(scaler->scales));
  }
  if (const auto* imputer = node.As<Imputer>()) {
    const Tensor& given = imputer->floats;
    const Tensor substitutes = node.In(0)->info.shape->back() == given.size() ? given : given.Sliced(0, 0, 1);
    const float mark = imputer->missing_float;
    const Term missing = std::isnan(mark) ? builder.Apply({kNotEqual}, x, x) : with(kEqual, x, Tensor::Scalar(mark));
    return builder.Apply({kSelect}, constant(ByFeature(substitutes)), x, missing);
  }
  const auto [mean, factor, bias] = BatchNormConstants(node);
  return with(kAdd, with(kMultiply, with(kSubtract, x, mean), factor), bias);
}

Formula FormulaOf(Graph& graph, std::span<Node* const> nodes) {
  ExpressionBuilder builder;
  std::unordered_map<const Edge*, Term> terms;
  std::vector<Edge*> inputs, outputs;
  std::vector<Term> results;
  const auto value = [&](Edge* edge) {
    if (terms.contains(edge)) return terms[edge];
    inputs.push_back(edge);
    return terms[edge] = builder.Input();
  };
  const auto constant = [&](const Tensor& tensor) {
    Edge* edge = graph.AddEdge("");
    edge->SetConstant(tensor);
    return value(edge);
  };
  const auto is_inside = [&](const Reader& reader) { return std::ranges::count(nodes, reader.node) > 0; };
  for (const Node* node : nodes) {
    Edge* output = node->outputs[0];
    const Term result = Spell(*node, builder, value, constant);
    terms[output] = result;
    if (std::ranges::all_of(output->readers(), is_inside)) continue;
    outputs.push_back(output);
    results.push_back(result);
  }
  return {std::move(inputs), std::move(outputs), builder.Finish(std::move(results))};
}

}  // namespace ortolan
