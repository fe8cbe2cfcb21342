#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/attributes.h"

namespace ortolan {

// One of the activations that a recurrent operator may name.
struct GateFunction {
  enum Kind : uint8_t {
    kRelu,
    kTanh,
    kSigmoid,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kHardSigmoid,
    kElu,
    kSoftsign,
    kSoftplus,
  };

  Kind kind;
  float alpha = 0, beta = 0;

  // `y` may be `x`.
  void Apply(const float* x, float* y, int64_t count) const;
  void Apply(const double* x, double* y, int64_t count) const;
};

// Reads activations, activation_alpha and activation_beta. `defaults` are those of one direction.
std::vector<GateFunction> ReadGateFunctions(const Attributes& attributes, std::span<const GateFunction::Kind> defaults,
                                            int64_t directions);

}  // namespace ortolan
