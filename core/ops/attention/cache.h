#pragma once

#include "graph/call.h"

namespace ortolan {

// Gives the optional input `past` followed by `fresh` along the axis before the last, and sets output `present` to it.
Tensor ExtendCache(Call& call, size_t past, const Tensor& fresh, size_t present);

}  // namespace ortolan
