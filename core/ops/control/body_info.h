#pragma once

// Shape inference for the outputs of operators that run a subgraph.

#include "graph/value_info.h"

namespace ortolan {

// What is known of a subgraph's output, without its symbols, which mean nothing outside it.
ValueInfo SeenFromOutside(const ValueInfo& inner);

// What is known of a value that may be either `a` or `b`.
ValueInfo EitherOf(const ValueInfo& a, const ValueInfo& b);

// The results of `count` iterations, stacked along a new axis.
ValueInfo Stacked(const ValueInfo& inner, int64_t axis, const Dim& count);

}  // namespace ortolan
