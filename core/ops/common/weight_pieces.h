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
  // The indices that it has on any axis of the weights.
  IndexRange Along(int64_t other) const;
  // Its elements, which are dense in some order of the axes.
  Tensor Read() const;

  const Context& context;  // Allocates what is freed with the piece.
  Tensor weights;
  int64_t axis;
  IndexRange range;
  std::optional<int64_t> matrix;  // Its one index on axis 0, if it is a part of a matrix in a stack.
};

// How many of `size` slices a piece has, if none of their forms on the way from the file takes more than `bytes`.
int64_t PieceLength(const WeightLoader& loader, int64_t size, uint64_t bytes);

// There is only one piece if the weights are small, or cannot be read in parts. Each piece starts at a multiple of the
// entry of `multiples` for its axis.
std::vector<WeightPiece> PiecesOf(const Context& context, const Tensor& weights, const Shape& multiples);

// The same for [matrices, rows, columns]. Where the matrices are few and large, each has several pieces.
std::vector<WeightPiece> PiecesOfStack(const Context& context, const Tensor& stack, const Shape& multiples);

}  // namespace ortolan
