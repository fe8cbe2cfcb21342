#pragma once

// Attention works on [batch, heads, tokens, size]. Models may also pack that as [batch, tokens, heads * size].

#include <cstdint>
#include <string_view>

#include "graph/attributes.h"
#include "graph/call.h"
#include "graph/shapes.h"
#include "tensor/tensor.h"

namespace ortolan {

// An attribute that counts heads, or 0 where it is missing and not `required`.
int64_t HeadCount(const Attributes& attributes, std::string_view name, bool required = true);

// The four sizes of a value of either form. `role` names it in errors, and `heads` divides the packed form.
Dims HeadsShape(const Dims& shape, std::string_view role, int64_t heads);
Dims PackedShape(const Dims& heads);

// Throws unless these fit together. Returns the shape of the result.
Dims AttendedShape(const Dims& query, const Dims& key, const Dims& value);

// The shape of `fresh` keys or values once they follow those of an optional input.
Dims AfterPast(const Shapes& io, size_t past, std::string_view role, const Dims& fresh);

// Views. SplitHeads takes either form. PackHeads needs the heads of each token side by side in memory.
Tensor SplitHeads(const Tensor& x, int64_t heads);
Tensor PackHeads(const Tensor& x);

// The heads of inputs 0, 1 and 2, which are a query, a key and a value in the packed form. Where the last two are left
// out, the first holds the heads of all three, in that order.
template <class T>
struct QueryKeyValue {
  T query, key, value;
};
QueryKeyValue<Dims> ProjectedShapes(const Shapes& io, int64_t heads, int64_t key_heads);
QueryKeyValue<Tensor> ProjectedHeads(const Call& call, int64_t heads, int64_t key_heads);

// The order of axes in which the heads of a token lie side by side.
inline constexpr int64_t kTokensOutermost[] = {0, 2, 1, 3};

}  // namespace ortolan
