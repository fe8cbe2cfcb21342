#pragma once

// Attention works on [batch, heads, tokens, size]. Models may also pack that as [batch, tokens, heads * size].

#include <cstdint>
#include <string_view>

#include "graph/attributes.h"
#include "graph/shapes.h"
#include "tensor/tensor.h"

namespace ortolan {

// An attribute that counts heads, or 0 where it is missing and not `required`.
int64_t HeadCount(const Attributes& attributes, std::string_view name, bool required = true);

// The four sizes of a value of either form. `role` is what the user knows it as, and `heads` serves the packed form.
Dims HeadsShape(const Dims& shape, std::string_view role, int64_t heads);
Dims PackedShape(const Dims& heads);

// Throws unless these fit together. Returns the shape of the result.
Dims AttendedShape(const Dims& query, const Dims& key, const Dims& value);

// The shape of `fresh` keys or values once they follow those of an optional input.
Dims AfterPast(const Shapes& io, size_t past, std::string_view role, const Dims& fresh);

// Views. The first takes either form, and the second what lies with the heads of a token side by side.
Tensor SplitHeads(const Tensor& x, int64_t heads);
Tensor PackHeads(const Tensor& x);

// The order of axes in which the heads of a token lie side by side.
inline constexpr int64_t kTokensOutermost[] = {0, 2, 1, 3};

}  // namespace ortolan
