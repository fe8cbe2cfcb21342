#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ortolan/provider.h"
#include "providers/cuda/runtime/gpu.h"

namespace ortolan::cuda {

// For each node of an offer, why it is declined, or nothing.
std::vector<std::optional<std::string>> ReasonsToDecline(const OrtolanGraph& offer, const Gpu& gpu);

}  // namespace ortolan::cuda
