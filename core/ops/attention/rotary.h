#pragma once

#include <cstdint>
#include <span>

#include "base/threads/context.h"
#include "graph/shapes.h"
#include "tensor/tensor.h"

namespace ortolan {

// Rotary embedding: the first 2 * `pairs` elements of each head are points in a plane, and each is rotated.
struct Rotation {
  int64_t pairs;
  bool interleaved;  // Whether the elements of a pair are neighbours, rather than `pairs` apart.
  // They broadcast to [batch, heads, tokens, pairs]. Unless interleaved, they may instead have twice the columns: one
  // for each element.
  Tensor cosines, sines;
};

// Takes [batch, heads, tokens, size] of any floating-point type. Gives float32, with the heads of a token side by side.
Tensor Rotate(const Context& context, const Tensor& x, const Rotation& rotation);

// The rows of a table of angles at the positions [batch, tokens], as [batch, 1, tokens, columns].
Tensor AnglesAt(const Context& context, const Tensor& table, const Tensor& positions);

// A dense table as one of as many rows, with `pairs` columns. onnxruntime reads a wider table in this way: as a list in
// which each position has `pairs` consecutive angles, so that the later part of the list is never used.
inline Tensor WithRowsOf(const Tensor& table, int64_t pairs) {
  return table.Strided({table.dim(0), pairs}, {pairs, 1});
}

// The rotation by the angles that two tables hold at those positions.
Rotation RotationAt(const Context& context, const Tensor& cosines, const Tensor& sines, const Tensor& positions,
                    bool interleaved);

// For shape rules: checks the tables [positions, pairs] in input `cosines` and the next, for heads of that size.
void CheckAngleTables(const Shapes& io, size_t cosines, const Dim& head_size);

// The positions [batch, tokens] that are consecutive, and start at each of `firsts`.
Tensor PositionsFrom(const Context& context, std::span<const int64_t> firsts, int64_t tokens);

}  // namespace ortolan
