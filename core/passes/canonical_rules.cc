#include <algorithm>

#include "passes/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

bool DropIdentity(Patch& patch, const Context& /*context*/) { return patch.Replace(patch.In(0)); }

// For operators that can only change a tensor by changing its shape.
bool DropIfSameShape(Patch& patch, const Context& /*context*/) {
  const std::optional<Dims>& shape = patch.In(0).info().shape;
  return shape && shape == patch.root().outputs.front()->info.shape && patch.Replace(patch.In(0));
}

bool DropIdleCast(Patch& patch, const Context& /*context*/) {
  return patch.In(0).type() == patch.attributes().Type("to", DataType::kUnknown) && patch.Replace(patch.In(0));
}

bool DropLoneConcat(Patch& patch, const Context& /*context*/) {
  return patch.InputCount() == 1 && patch.Replace(patch.In(0));
}

// Empty where the rank is unknown.
Shape PermutationOf(const Node& transpose) {
  const std::optional<Dims>& shape = transpose.In(0)->info.shape;
  const int64_t rank = shape ? std::ssize(*shape) : 0;
  const std::vector<int64_t> given = transpose.attributes.Ints("perm");
  if (!given.empty()) return std::ssize(given) == rank ? NormalizeAxes(given, rank) : Shape();
  Shape reversed;
  for (int64_t axis = rank; axis-- > 0;) reversed.push_back(axis);
  return reversed;
}

bool MergeTransposes(Patch& patch, const Context& /*context*/) {
  Shape order = PermutationOf(patch.root());
  if (order.empty()) return false;
  if (std::ranges::is_sorted(order)) return patch.Replace(patch.In(0));
  const Node* inner = MadeBy(patch.In(0).edge(), "Transpose");
  const Shape first = inner != nullptr ? PermutationOf(*inner) : Shape();
  if (first.size() != order.size()) return false;
  for (int64_t& axis : order) axis = first[axis];
  return patch.Replace(patch.Op("Transpose", {patch.Use(inner->In(0))}, {{"perm", order}}));
}

// A constant of one element that adds no axis to the result is a scalar.
bool SqueezeScalars(Patch& patch, const Context& /*context*/) {
  Wires inputs = patch.Inputs();
  for (const size_t side : {1, 0}) {
    const Tensor* constant = inputs[side].constant();
    if (constant == nullptr || constant->size() != 1 || constant->rank() == 0) continue;
    if (inputs[1 - side].rank().value_or(0) < constant->rank()) continue;
    inputs[side] = patch.Constant(constant->ViewAs({}));
    return patch.Upgrade(inputs, patch.attributes());
  }
  return false;
}

bool DropFactorOfOne(Patch& patch, const Context& /*context*/) {
  if (ScalarOf(patch.In(1).edge()) == 1) return patch.Replace(patch.In(0));
  if (ScalarOf(patch.In(0).edge()) != 1) return false;
  return patch.Replace(patch.root().op == "Mul" ? patch.In(1) : patch.Op("Reciprocal", {patch.In(1)}));
}

bool ExpandSmallPowers(Patch& patch, const Context& /*context*/) {
  const Wire x = patch.In(0);
  const Tensor* exponent = patch.In(1).constant();
  if (!IsFloat(x.type()) || exponent == nullptr || exponent->rank() != 0 || !IsNumber(exponent->type())) return false;
  const double power = ToDouble(*exponent);
  return (power == 1 || power == 2 || power == 3) && patch.Replace(power == 1 ? x : power == 2 ? x * x : x * x * x);
}

}  // namespace

Rules CanonicalRules() {
  static constexpr Rule kRules[] = {
      {"Identity", DropIdentity},     {"Reshape", DropIfSameShape}, {"Flatten", DropIfSameShape},
      {"Expand", DropIfSameShape},    {"Cast", DropIdleCast},       {"Concat", DropLoneConcat},
      {"Transpose", MergeTransposes}, {"Add", SqueezeScalars},      {"Sub", SqueezeScalars},
      {"Mul", SqueezeScalars},        {"Div", SqueezeScalars},      {"Pow", SqueezeScalars},
      {"Mul", DropFactorOfOne},       {"Div", DropFactorOfOne},     {"Pow", ExpandSmallPowers},
  };
  return kRules;
}

}  // namespace ortolan
