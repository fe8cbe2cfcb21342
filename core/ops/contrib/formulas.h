#pragma once

// Small pieces that the decompositions in this folder share.

#include "base/error.h"
#include "graph/patch.h"

namespace ortolan::contrib {

inline Wire CastTo(Wire x, DataType type) { return x.patch().Op("Cast", {x}, {{"to", type}}); }

inline Wire Reshape(Wire x, const Shape& shape) { return x.patch().Op("Reshape", {x, x.patch().Ints(shape)}); }

inline Wire Transpose(Wire x, const Shape& order) { return x.patch().Op("Transpose", {x}, {{"perm", order}}); }

inline Wire Unsqueeze(Wire x, int64_t axis) { return x.patch().Op("Unsqueeze", {x, x.patch().Ints({axis})}); }

// Axes `begin` to `end` - 1 of the shape of `x`, counted as a Python slice counts them.
inline Wire SizesOf(Wire x, int64_t begin, int64_t end = kMaxRank) {
  return x.patch().Op("Shape", {x}, {{"start", begin}, {"end", end}});
}

// Throws if the rank is known, and is another. `layout` names the axes, as in "[batch, length]".
inline void RequireRank(Wire x, int64_t rank, std::string_view role, std::string_view layout) {
  Require(x.rank().value_or(rank) == rank, "{} must be {}, got {}", role, layout, x.info());
}

}  // namespace ortolan::contrib
