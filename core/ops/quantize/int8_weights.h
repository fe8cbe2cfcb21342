#pragma once

#include <cstdint>
#include <optional>

#include "base/threads/context.h"
#include "kernels/conv/int8_convolution.h"
#include "tensor/tensor.h"

namespace ortolan {

struct StoredInt8Weights {
  Tensor weights;  // With a window [outputs, inputs, taps...], and otherwise [inputs, outputs].
  Tensor zeros;    // An int32 for each output.
  std::optional<Window> window;
  int64_t groups = 1;
  bool small_inputs = false;  // See Int8Weights.
};

// Packs them in an Int8Layout, a piece at a time.
Tensor PackInt8Weights(const Context& context, const StoredInt8Weights& stored);

}  // namespace ortolan
