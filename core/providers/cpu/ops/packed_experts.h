#pragma once

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// These replace the operators of ops/linear/expert_product.h, where their weights are constants, by ones that take all
// experts as one packed stack. The first is for floating-point weights, and the second for those of few bits.
bool PackExperts(Patch& patch, const Context& context);
bool PackLowBitExperts(Patch& patch, const Context& context);

}  // namespace ortolan
