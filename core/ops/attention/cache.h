#pragma once

#include "graph/call.h"
#include "graph/shapes.h"

namespace ortolan {

// For shape rules: the type of the optional input `past` and of its present, given that of the new tokens. The two must
// be equal, except that a 16-bit cache also takes float32 tokens, and rounds them.
DataType CacheType(const Shapes& io, size_t past, DataType fresh);

// Gives the tokens of the optional input `past` followed by those of `fresh`, and sets output `present` to that.
// Both are [batch, heads, tokens, size]. A past that an earlier call gave is extended in place: see cache_memory.h.
Tensor ExtendCache(Call& call, size_t past, const Tensor& fresh, size_t present);

}  // namespace ortolan
