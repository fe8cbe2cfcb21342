#pragma once

#include <cstdint>
#include <span>

#include "ops/nchwc/layout.h"

namespace ortolan::nchwc {

// The constant filter of a blocked convolution.
struct StoredFilter {
  FilterSizes sizes;
  const float* weights;
  bool reads_blocked_image;

  // How many leading channels have any weight but zero.
  struct Extent {
    int64_t outputs, inputs;
  };
  // The sizes must fit the block size.
  Extent NonZeroExtent(int64_t block) const;
};

// onnxruntime blocks channels by 16 on processors with AVX-512 and by 8 on others, and a saved model does not record
// which. It assumes that the file comes from the same kind of machine, and otherwise gives wrong results. This asks
// the filters, in turn:
//   1. whether their sizes allow only one block size;
//   2. under which block size their zeros are padding channels;
//   3. under which block size the magnitudes of weights depend on their output channel, as those of trained ones do.
// If none of that is conclusive, it assumes what onnxruntime would on this machine.
int64_t InferBlockSize(std::span<const StoredFilter> filters);

}  // namespace ortolan::nchwc
