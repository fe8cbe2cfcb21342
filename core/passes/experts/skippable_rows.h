#pragma once

// Rewrites the nodes that compute a value so that their products skip the rows whose results will be multiplied by
// zero.
//
// Zero times infinity or NaN is not zero, so a row may be skipped only if it would have been finite. At load, a bound
// on the magnitude of every inner value is derived from the weights, for inputs of at most kLargestInput. Nothing is
// rewritten unless those bounds are finite. In a run whose inputs are larger, or not finite, no row is skipped.

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// A product of float32 rows and constant weights, either one matrix or one for each expert along some axis.
bool IsProductWithWeights(const Node& node);

// The rows that such a product multiplies, if each gives just one row of its result, in the same order. Else null.
Edge* RowsOfProduct(const Node& node);

// Gives a copy of such a product that computes only the rows for which `needed` is not zero, and gives zeros for the
// others. Gives no value unless its weights are finite and it has no bias.
Wire SkippingZeroRows(Patch& patch, const Context& context, const Node& node, Wire needed);

// `y` is read by the root alone. `needed` has its shape, but for a size of 1 on the axis `features`. Gives a value that
// equals `y` wherever `needed` is not zero, and is finite elsewhere if `y` would be; or no value if no product would
// gain from that.
Wire ComputedWhereNeeded(Patch& patch, const Context& context, Edge& y, Wire needed, int64_t features);

}  // namespace ortolan
