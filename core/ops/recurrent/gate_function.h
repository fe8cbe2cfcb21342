#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/attributes.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// Reads activations, activation_alpha and activation_beta. `defaults` are those of one direction.
std::vector<ScalarFunction> ReadGateFunctions(const Attributes& attributes, std::span<const ScalarFunction> defaults,
                                              int64_t directions);

// y = function(x), where `y` may be `x`.
void ApplyGateFunction(const ScalarFunction& function, const float* x, float* y, int64_t count);
void ApplyGateFunction(const ScalarFunction& function, const double* x, double* y, int64_t count);

}  // namespace ortolan
