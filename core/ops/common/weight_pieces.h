#pragma once

// Weights are packed a piece at a time, so that they are not in memory twice. The pieces follow the order of the file:
// a MatMul's matrix comes in runs of rows, and the one that a Gemm transposes in runs of columns.
//
//     the file   | piece 0 | piece 1 | piece 2 |            packed   | panel 0 | panel 1 | panel 2 |
//                     |                                              +---------+---------+---------+
//                     +--> read --> fold --> PackBlock ----------->  | rows of piece 0             |
//                                                                    | rows of piece 1 ...         |

#include <optional>
#include <vector>

#include "graph/weight_loader.h"
#include "kernels/index_range.h"

namespace ortolan {

struct WeightPiece {
  struct Cut {
    int64_t axis;
    IndexRange range;
  };

  // The indices that it has on any axis of the weights.
  IndexRange Along(int64_t axis) const;
  // Its elements, which are dense in some order of the axes.
  Tensor Read() const;
  // The same part of another tensor of that shape, with any strides.
  Tensor ReadFrom(const Tensor& tensor) const;

  const Context& context;  // Allocates what is freed with the piece.
  Tensor weights;
  Cut outer;
  std::optional<Cut> inner;  // On the axis that is stored next, where a few slices would be too much.
};

// As SlicedAxis and ReadSlices, but also for an axis of which a part is a few runs in the file.
bool HasSlicesAlong(const Tensor& weights, int64_t axis);
Tensor ReadAlong(const Context& context, const Tensor& weights, int64_t axis, int64_t first, int64_t count);

// The axis that is stored after `outer`, if that is the SlicedAxis and each of its slices can be read in parts.
std::optional<int64_t> InnerAxis(const Tensor& weights, int64_t outer);

// How many of `size` slices a piece has, if none of their forms on the way from the file takes more than `bytes`.
int64_t PieceLength(const WeightLoader& loader, int64_t size, uint64_t bytes);

// There is only one piece if the weights are small, or cannot be read in parts. Each piece starts at a multiple of the
// entry of `multiples` for its axis.
std::vector<WeightPiece> PiecesOf(const Context& context, const Tensor& weights, const Shape& multiples);

}  // namespace ortolan
