#include "ops/recurrent/gate_function.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/elementwise/vector_math.h"

namespace ortolan {
namespace {

struct Entry {
  std::string_view name;
  int parameters;
  float alpha, beta;
  Activation::Kind kernel;  // kNone where there is no vector kernel.
};

// In the order of GateFunction::Kind.
constexpr Entry kEntries[] = {
    {"Relu", 0, 0, 0, Activation::kRelu},
    {"Tanh", 0, 0, 0, Activation::kTanh},
    {"Sigmoid", 0, 0, 0, Activation::kSigmoid},
    {"Affine", 2, 1, 0, Activation::kNone},
    {"LeakyRelu", 1, 0.01F, 0, Activation::kLeakyRelu},
    {"ThresholdedRelu", 1, 1, 0, Activation::kNone},
    {"ScaledTanh", 2, 1, 1, Activation::kNone},
    {"HardSigmoid", 2, 0.2F, 0.5F, Activation::kHardSigmoid},
    {"Elu", 1, 1, 0, Activation::kNone},
    {"Softsign", 0, 0, 0, Activation::kNone},
    {"Softplus", 0, 0, 0, Activation::kSoftplus},
};

double Evaluate(const GateFunction& function, double x) {
  const double alpha = function.alpha, beta = function.beta;
  switch (function.kind) {
    case GateFunction::kRelu: return std::max(x, 0.0);
    case GateFunction::kTanh: return std::tanh(x);
    case GateFunction::kSigmoid: return 1 / (1 + std::exp(-x));
    case GateFunction::kAffine: return alpha * x + beta;
    case GateFunction::kLeakyRelu: return x < 0 ? alpha * x : x;
    case GateFunction::kThresholdedRelu: return x <= alpha ? 0 : x;
    case GateFunction::kScaledTanh: return alpha * std::tanh(beta * x);
    case GateFunction::kHardSigmoid: return std::clamp(alpha * x + beta, 0.0, 1.0);
    case GateFunction::kElu: return x < 0 ? alpha * std::expm1(x) : x;
    case GateFunction::kSoftsign: return x / (1 + std::abs(x));
    case GateFunction::kSoftplus: break;
  }
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

// Exporters spell the names in either case.
bool SameName(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](char left, char right) { return (left | ' ') == (right | ' '); });
}

}  // namespace

void GateFunction::Apply(const float* x, float* y, int64_t count) const {
  const Activation::Kind kernel = kEntries[kind].kernel;
  if (kernel != Activation::kNone) return Kernels<VectorMath>().activate({kernel, alpha, beta}, x, y, count);
  for (int64_t i = 0; i < count; ++i) y[i] = static_cast<float>(Evaluate(*this, x[i]));
}

void GateFunction::Apply(const double* x, double* y, int64_t count) const {
  for (int64_t i = 0; i < count; ++i) y[i] = Evaluate(*this, x[i]);
}

std::vector<GateFunction> ReadGateFunctions(const Attributes& attributes, std::span<const GateFunction::Kind> defaults,
                                            int64_t directions) {
  const std::vector<std::string> names = attributes.Strings("activations");
  const size_t count = defaults.size() * directions;
  // RNN's schema lists two functions even for one direction.
  Require(names.empty() || names.size() == count || (count == 1 && names.size() == 2), "needs {} activations, got {}",
          count, names.size());
  // Each function that has a parameter takes the next one of the list.
  const std::vector<float> alphas = attributes.Floats("activation_alpha"), betas = attributes.Floats("activation_beta");
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<GateFunction> functions;
  for (size_t i = 0; i < count; ++i) {
    const Entry* entry = &kEntries[defaults[i % defaults.size()]];
    if (!names.empty()) {
      entry = std::ranges::find_if(kEntries, [&](const Entry& each) { return SameName(each.name, names[i]); });
      Require(entry != std::end(kEntries), "{} is not an activation that recurrent operators have", Quoted{names[i]});
    }
    functions.push_back({static_cast<GateFunction::Kind>(entry - kEntries),
                         entry->parameters >= 1 && alpha != alphas.end() ? *alpha++ : entry->alpha,
                         entry->parameters == 2 && beta != betas.end() ? *beta++ : entry->beta});
  }
  return functions;
}

}  // namespace ortolan
