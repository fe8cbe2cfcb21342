#include <algorithm>
#include <cmath>

#include "passes/engine/pattern.h"
#include "passes/rules.h"

namespace ortolan {
namespace {

constexpr std::string_view kLinear = "ortolan:Linear";

bool MakeLinear(Patch& patch, const Context& /*context*/) {
  const Wire weights = patch.In(1);
  return weights.rank() == 2 && IsFloat(weights.type()) && weights.type() != DataType::kFloat64 &&
         patch.Replace(patch.Op(kLinear, patch.Inputs()));
}

// Whether adding or multiplying by a value of this shape treats each column in one way, and adds no axis.
bool IsOneForEachColumn(const ValueInfo& value, const Node& linear) {
  const std::optional<Dims>&shape = value.shape, &result = linear.outputs.front()->info.shape;
  if (!shape || shape->empty() || shape->size() > (result ? result->size() : 1)) return false;
  const Dim& columns = linear.In(1)->info.shape->back();
  return columns.known() && shape->back() == columns && Product(*shape) == columns;
}

bool AbsorbBias(Patch& patch, const Context& /*context*/) {
  for (const size_t side : {0, 1}) {
    Node* linear = MadeBy(patch.In(side).edge(), kLinear);
    const Wire addend = patch.In(1 - side);
    if (linear == nullptr || !linear->In(1)->info.shape || !IsOneForEachColumn(addend.info(), *linear)) continue;
    // A value that is computed in each run is a residual, even where it has the shape of a bias.
    if (addend.edge()->producer() != nullptr || addend.type() != linear->In(1)->info.type) continue;
    Wire bias = patch.Op("Reshape", {addend, patch.Ints({-1})});
    if (linear->In(2) != nullptr) bias = patch.Use(linear->In(2)) + bias;
    patch.Absorb(*linear);
    return patch.Replace(patch.Op(kLinear, {patch.Use(linear->In(0)), patch.Use(linear->In(1)), bias}));
  }
  return false;
}

// Keras adds a bias after it has split the rows or the columns of the product.
bool AddBiasBeforeReshape(Patch& patch, const Context& /*context*/) {
  const Pattern target, bias = Pattern::Constant();
  const Pattern product, reshaped = Pattern::Op("Reshape", {product, target});
  Match match(patch);
  if (!match.Try(reshaped + bias)) return false;
  const Node* linear = MadeBy(match[product].edge(), kLinear);
  if (linear == nullptr || match[product].edge()->readers().size() > 1) return false;
  const std::optional<Dims>&weights = linear->In(1)->info.shape, &shape = match[reshaped].info().shape;
  const Dims sizes = ToDims(match[bias].constant()->shape());
  if (!weights || !shape || sizes.size() > shape->size() || Product(sizes) != weights->back()) return false;
  if (!std::equal(sizes.begin(), sizes.end(), shape->end() - sizes.size())) return false;
  const Wire sum = match[product] + patch.Op("Reshape", {match[bias], patch.Ints({-1})});
  return patch.Replace(patch.Op("Reshape", {sum, match[target]}, match.NodeOf(reshaped).attributes));
}

// Only in float32: narrower weights would lose too much in being scaled.
bool AbsorbFactor(Patch& patch, const Context& /*context*/) {
  const bool divides = patch.root().op == "Div";
  for (const size_t side : {0, 1}) {
    Node* linear = MadeBy(patch.In(side).edge(), kLinear);
    const Wire factor = patch.In(1 - side);
    if (linear == nullptr || (divides && side == 1) || factor.type() != DataType::kFloat32) continue;
    const Wire weights = patch.Use(linear->In(1)), bias = patch.Use(linear->In(2));
    if (!std::isnormal(ScalarOf(factor.edge()).value_or(0)) || !weights.constant() ||
        weights.edge()->readers().size() > 1)
      continue;
    const auto scaled = [&](Wire value) { return !value ? value : divides ? value / factor : value * factor; };
    patch.Absorb(*linear);
    return patch.Replace(patch.Op(kLinear, {patch.Use(linear->In(0)), scaled(weights), scaled(bias)}));
  }
  return false;
}

}  // namespace

Rules LinearRules() {
  static constexpr Rule kRules[] = {
      {"MatMul", MakeLinear, "", {.makes = kLinear}},
      {"Add", AbsorbBias, "bias into product", {.matches = kLinear, .makes = "Reshape"}},
      {"Add", AddBiasBeforeReshape, "", {.matches = kLinear}},
      {"Mul", AbsorbFactor, "factor into product", {.matches = kLinear}},
      {"Div", AbsorbFactor, "factor into product", {.matches = kLinear}},
  };
  return kRules;
}

}  // namespace ortolan
