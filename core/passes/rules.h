#pragma once

#include "passes/engine/sweep.h"

namespace ortolan {

// Bring each idiom to one form, so that one fusion serves every exporter.
Rules CanonicalRules();
// Move constant factors, shifts and padding into the weights and attributes of convolutions.
Rules ConvolutionRules();

Rules ActivationRules();
Rules NormRules();
Rules AttentionRules();
Rules RotationRules();
Rules CacheRules();
Rules GateRules();
Rules LinearRules();

// These change results, and are left to config entries.
Rules GeluApproximationRules();
Rules CastChainRules();
Rules QuantizationCleanupRules();

}  // namespace ortolan
