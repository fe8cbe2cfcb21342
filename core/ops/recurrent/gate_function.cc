#include "ops/recurrent/gate_function.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/elementwise/vector_math.h"

namespace ortolan {
namespace {

struct Entry {
  std::string_view name;
  int parameters;
  ScalarFunction function;  // With the defaults of its parameters.
};

constexpr Entry kEntries[] = {
    {"Relu", 0, kRelu},
    {"Tanh", 0, {ScalarOp::kTanh}},
    {"Sigmoid", 0, {ScalarOp::kSigmoid}},
    {"Affine", 2, {ScalarOp::kAffine, 1, 0}},
    {"LeakyRelu", 1, {ScalarOp::kLeakyRelu, 0.01F}},
    {"ThresholdedRelu", 1, {ScalarOp::kThresholdedRelu, 1}},
    {"ScaledTanh", 2, {ScalarOp::kScaledTanh, 1, 1}},
    {"HardSigmoid", 2, {ScalarOp::kHardSigmoid, 0.2F, 0.5F}},
    {"Elu", 1, {ScalarOp::kSelu, 1, 1}},
    {"Softsign", 0, {ScalarOp::kSoftsign}},
    {"Softplus", 0, {ScalarOp::kSoftplus}},
};

// Exporters spell the names in either case.
bool SameName(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](char left, char right) { return (left | ' ') == (right | ' '); });
}

}  // namespace

std::vector<ScalarFunction> ReadGateFunctions(const Attributes& attributes, std::span<const ScalarFunction> defaults,
                                              int64_t directions) {
  const std::vector<std::string> names = attributes.Strings("activations");
  const size_t count = defaults.size() * directions;
  // RNN's schema lists two functions even for one direction.
  Require(names.empty() || names.size() == count || (count == 1 && names.size() == 2), "needs {} activations, got {}",
          count, names.size());
  // Each function that has a parameter takes the next one of the list.
  const std::vector<float> alphas = attributes.Floats("activation_alpha"), betas = attributes.Floats("activation_beta");
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<ScalarFunction> functions;
  for (size_t i = 0; i < count; ++i) {
    ScalarFunction& function = functions.emplace_back(defaults[i % defaults.size()]);
    if (names.empty()) continue;
    const Entry* entry =
        std::ranges::find_if(kEntries, [&](const Entry& each) { return SameName(each.name, names[i]); });
    Require(entry != std::end(kEntries), "{} is not an activation that recurrent operators have", Quoted{names[i]});
    function = entry->function;
    if (entry->parameters >= 1 && alpha != alphas.end()) function.alpha = *alpha++;
    if (entry->parameters == 2 && beta != betas.end()) function.beta = *beta++;
  }
  return functions;
}

void ApplyGateFunction(const ScalarFunction& function, const float* x, float* y, int64_t count) {
  if (IsActivation(function.op)) return Kernels<VectorMath>().activate(function, x, y, count);
  // The rare functions go through float64, so that a recurrent layer does not link the vector loop of every operation.
  constexpr int64_t kTile = 64;
  double wide[kTile];
  for (int64_t first = 0; first < count; first += kTile) {
    const int64_t size = std::min(kTile, count - first);
    std::copy_n(x + first, size, wide);
    ApplyUnary(function, wide, wide, size);
    std::copy_n(wide, size, y + first);
  }
}

void ApplyGateFunction(const ScalarFunction& function, const double* x, double* y, int64_t count) {
  ApplyUnary(function, x, y, count);
}

}  // namespace ortolan
