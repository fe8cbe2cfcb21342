#pragma once

// What the shape rules of operators that run a graph can say from what is known of its outputs.

#include "graph/value_info.h"

namespace ortolan {

// The same without its symbols, which mean nothing outside the body.
ValueInfo SeenFromOutside(const ValueInfo& inner);

// What holds of a value that is one of these two.
ValueInfo EitherOf(const ValueInfo& a, const ValueInfo& b);

// The results of `count` trips, along a new axis.
ValueInfo Stacked(const ValueInfo& inner, int64_t axis, const Dim& count);

}  // namespace ortolan
