#pragma once

#include <cstdint>

#include "graph/patch.h"

namespace ortolan {

// onnxruntime saves int8 networks with their images as [batch, size, ..., channels]. A decomposition works on
// [batch, channels, size, ...] between two transposes, which cancel with those of its neighbours. What remains is the
// graph from before onnxruntime changed the layout, to which the usual fusions apply.
class ChannelOrder {
 public:
  // For images that are channels-first already.
  ChannelOrder() = default;
  // For channels-last images of that rank.
  explicit ChannelOrder(int64_t rank);
  // For an operator that takes any layout. It is channels-last if an operand comes from a transpose to that layout,
  // and all others have the same rank or are scalars.
  static ChannelOrder Of(const Wires& operands);

  Wire ToFirst(Wire x) const;
  Wire Back(Wire y) const;
  // Where an axis of an operand lies after ToFirst.
  int64_t Axis(int64_t axis) const;

 private:
  Shape to_last_;  // Empty where nothing is reordered.
};

}  // namespace ortolan
