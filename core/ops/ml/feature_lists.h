#pragma once

// The operators that have a number for each feature. A fused loop that takes their place shares those lists.

#include <cstdint>

#include "graph/attributes.h"
#include "graph/call.h"
#include "graph/shapes.h"

namespace ortolan {

struct Scaler {
  explicit Scaler(const Attributes& attributes);
  void Infer(Shapes& io) const;
  void Run(Call& call) const;

  Tensor offsets, scales;  // Equally many floats. A single one serves all features.
};

struct Imputer {
  explicit Imputer(const Attributes& attributes);
  void Infer(Shapes& io) const;
  void Run(Call& call) const;

  Tensor floats, integers;  // Either may be no tensor.
  float missing_float;
  int64_t missing_integer;
};

}  // namespace ortolan
