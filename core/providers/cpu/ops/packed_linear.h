#pragma once

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// Replaces a Linear node whose weights and bias are constants by one that reads the weights packed.
bool PackLinear(Patch& patch, const Context& context);
// The same, given what an earlier call made of those weights, or no value.
bool PackLinear(Patch& patch, const Context& context, Wire packed);

}  // namespace ortolan
