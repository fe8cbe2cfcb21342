#pragma once

#include <string_view>

#include "graph/patch.h"

namespace ortolan {

// A node in the backward pass. It has not been lowered, so it may be of any opset, and no shape is known yet.
struct Backward {
  Patch& patch;
  const Node& node;
  Wires inputs;
  Wire y, dy;        // Its output, and the gradient of that.
  size_t input = 0;  // The one whose gradient is asked for.

  Wire x() const { return inputs[input]; }
  // Throws where it is left out.
  Wire In(size_t index) const;
};

// Gives no value for an input that the output does not vary smoothly with, such as a shape.
using Derivative = Wire (*)(const Backward& step);

// Null for an operator without a rule.
Derivative FindDerivative(std::string_view op);

Wire FilledLike(Wire like, double value);

}  // namespace ortolan
