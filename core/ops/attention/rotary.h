#pragma once

#include <cstdint>
#include <span>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// Rotary embedding: the first 2 * `pairs` elements of each head are points in a plane, and each turns by an angle.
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

// The positions [batch, tokens] that count on from each of `firsts`.
Tensor PositionsFrom(const Context& context, std::span<const int64_t> firsts, int64_t tokens);

}  // namespace ortolan
