#pragma once

#include "graph/call.h"

namespace ortolan {

// Gives the tokens of the optional input `past` followed by those of `fresh`, and sets output `present` to that.
// Both are [batch, heads, tokens, size]. A past that an earlier call gave is extended in place: see cache_memory.h.
Tensor ExtendCache(Call& call, size_t past, const Tensor& fresh, size_t present);

}  // namespace ortolan
