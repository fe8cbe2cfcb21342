#pragma once

#include <optional>

#include "graph/graph.h"
#include "kernels/elementwise/activation.h"

namespace ortolan {

// What a bound node does to its first input, if that is an Activation. The caller checks that the input is float32.
std::optional<Activation> ActivationOf(const Node& node);

}  // namespace ortolan
