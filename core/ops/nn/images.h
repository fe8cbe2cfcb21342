#pragma once

#include <cstdint>

#include "base/threads/context.h"
#include "graph/patch.h"
#include "graph/shapes.h"
#include "tensor/tensor.h"

namespace ortolan {

// A tensor [batch, channels, ...] whose memory is a dense [count, pixels, channels]. One that lies channels-first is
// batch * channels images of a single channel, so the same loops serve both layouts.
struct Images {
  static Images ChannelsLastOf(const Context& context, const Tensor& x);
  static Images ChannelsFirstOf(const Context& context, const Tensor& x);
  // Views the tensor channels-first or channels-last, whichever is nearer to its layout.
  static Images Of(const Context& context, const Tensor& x);

  Tensor tensor;
  Shape order;  // For Call::OutInOrder.
  int64_t count, pixels, channels;
};

// The type of inputs `first` to `last`, which must be one, and a floating-point type.
DataType CommonFloatType(const Shapes& io, size_t first = 0, size_t last = SIZE_MAX);

// The shape of input 0, which must start with a batch and channels.
const Dims& BatchAndChannels(const Shapes& io);

// Throws if that input is given, and has another shape. `role` is what the user knows it as.
void RequireShape(const Shapes& io, size_t input, std::string_view role, const Dims& wanted);

// For decompositions whose inner values would overflow or round too much as half floats.
Wire AtLeastFloat32(Wire x);
// Casts a result of AtLeastFloat32(like) back to the type of `like`.
Wire InTypeOf(Wire result, Wire like);

}  // namespace ortolan
