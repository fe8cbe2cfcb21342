#pragma once

#include <string_view>

#include "graph/shapes.h"
#include "ops/nn/images.h"

// What the shape rules of Ortolan's own training operators share. They compute in float32.
namespace ortolan {

// The type of inputs `first` to `last`, which must be one, and float32 or a narrower float.
inline DataType CommonSingleType(const Shapes& io, size_t first = 0, size_t last = SIZE_MAX) {
  const DataType type = CommonFloatType(io, first, last);
  Require(type != DataType::kFloat64, "needs float32 or a narrower float, got {}", type);
  return type;
}

// The shape that an input lists.
inline Dims ListedShape(Shapes& io, size_t input) {
  Dims shape = io.Contents(input);
  for (const Dim& size : shape) {
    Require(MayBeAtLeast(size, 0) && MayBeAtLeast(kMaxElements, size), "a shape cannot be {}", shape);
  }
  return shape;
}

// The attribute "ratio" of dropout.
inline float DropoutRatio(const Attributes& attributes) {
  const float ratio = attributes.Float("ratio", 0);
  Require(ratio >= 0 && ratio <= 1, "ratio must be from 0 to 1, got {}", ratio);
  return ratio;
}

inline void RequireSeed(const Shapes& io, size_t input) {
  Require(io.Has(input), "dropout needs a seed");
  Require(io.Type(input) == DataType::kInt64, "the seed must be int64, got {}", io.Type(input));
  RequireShape(io, input, "the seed", {});
}

}  // namespace ortolan
